#include <cfloat>

#include "tessera/tensor/cuda/block_reduce.cuh"
#include "tessera/tensor/cuda/math.cuh"
#include "tessera/tensor/cuda/sweep.cuh"
#include "tessera/tensor/kernels/cross_entropy.h"

namespace tessera::cuda {
namespace {

constexpr int kMostLossThreads = 1024;

template <typename T, int N>
__device__ Vector<N> Powers(const Vector<N>& x) {
  return Vector<N>::From([&](int i) { return ExpFor<T>(x[i]); });
}

template <bool kCapped>
struct LogitCap {
  __device__ float operator()(float x) const { return kCapped ? cap * tanhf(x * inverse) : x; }
  template <int N>
  __device__ Vector<N> operator()(const Vector<N>& x) const {
    return Vector<N>::From([&](int i) { return (*this)(x[i]); });
  }
  // The gradient of a logit, from that of its capped value y.
  template <int N>
  __device__ Vector<N> Backward(const Vector<N>& gradient, const Vector<N>& y) const {
    return kCapped ? gradient * ((cap - y) * inverse) * ((cap + y) * inverse) : gradient;
  }

  float cap;
  float inverse;
};

// One block per row. A vocabulary is too long for registers, so the maximum and the sum are found
// in one pass, which leaves one more read and one write for the gradient.
template <typename T, bool kCapped>
__global__ void __launch_bounds__(kMostLossThreads, 1)
    CrossEntropyKernel(T* all_logits, int64_t stride, int64_t classes, const int32_t* targets,
                       float* losses, bool write_gradient, LogitCap<kCapped> capped, float z_loss) {
  const int64_t row = blockIdx.x;
  T* logits = all_logits + row * stride;
  const Sweep<kLanes<T>> sweep(classes, AreAligned(logits));
  const int64_t target = targets[row];
  if (threadIdx.x == 0) losses[2 * row + 1] = target < 0 ? 0 : 1;
  if (target < 0) {
    if (threadIdx.x == 0) losses[2 * row] = 0;
    if (write_gradient) sweep.ForEach([&](auto at) { at.Store(0, logits); }, Team::OfBlock());
    return;
  }

  float own_largest = -FLT_MAX;  // Finite, so that exp of a masked logit is 0 and not NaN.
  float own_sum = 0;
  sweep.ForEach(
      [&](auto at) {
        const auto values = capped(at.Load(logits));
        const float raised = fmaxf(own_largest, values.Max());
        own_sum = own_sum * ExpFor<T>(own_largest - raised) + Powers<T>(values - raised).Sum();
        own_largest = raised;
      },
      Team::OfBlock());
  const float largest = BlockMax(own_largest);
  const float sum = BlockSum(own_sum * expf(own_largest - largest));
  const float log_sum = logf(sum);
  const float log_sum_exp = largest + log_sum;
  if (threadIdx.x == 0) {
    const float chosen = target < classes ? capped(static_cast<float>(logits[target])) : NAN;
    losses[2 * row] = log_sum - (chosen - largest) + z_loss * log_sum_exp * log_sum_exp;
  }
  if (!write_gradient) return;

  __syncthreads();  // The target's logit has been read, and may now be overwritten.
  const float inverse = (1 + 2 * z_loss * log_sum_exp) / sum;
  sweep.ForEach(
      [&](auto at) {
        const auto one_hot = at.FromIndex([&](int64_t i) { return i == target ? 1.0F : 0.0F; });
        const auto y = capped(at.Load(logits));
        at.Store(capped.Backward(Powers<T>(y - largest) * inverse - one_hot, y), logits);
      },
      Team::OfBlock());
}

template <typename T, bool kCapped>
void CrossEntropyAs(const kernels::CrossEntropy& k, const KernelContext& context) {
  const auto threads = WholeWarps(CeilDiv(k.classes, 4 * kLanes<T>), kMostLossThreads);
  LaunchKernel(context, CrossEntropyKernel<T, kCapped>,
               {.blocks = k.logits.rows(), .threads = threads}, k.logits.data<T>(),
               k.logits.columns(), k.classes, k.targets.data<int32_t>(), k.losses.data<float>(),
               k.write_gradient, LogitCap<kCapped>{k.softcap, kCapped ? 1 / k.softcap : 0},
               k.z_loss);
}

}  // namespace
}  // namespace tessera::cuda

namespace tessera::kernels {

void CrossEntropy::RunOnCuda(const KernelContext& context) const {
  WithFloatType(logits.dtype(), [&]<typename T>(T) {
    if (softcap > 0) {
      cuda::CrossEntropyAs<T, true>(*this, context);
    } else {
      cuda::CrossEntropyAs<T, false>(*this, context);
    }
  });
}

}  // namespace tessera::kernels
