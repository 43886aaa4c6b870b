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

// One block per row. A vocabulary is too long for registers, so the maximum and the sum are found
// in one pass, which leaves one more read and one write for the gradient.
template <typename T>
__global__ void __launch_bounds__(kMostLossThreads, 1)
    CrossEntropyKernel(T* all_logits, int64_t stride, int64_t classes, const int32_t* targets,
                       float* losses, bool write_gradient) {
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
        const auto values = at.Load(logits);
        const float raised = fmaxf(own_largest, values.Max());
        own_sum = own_sum * ExpFor<T>(own_largest - raised) + Powers<T>(values - raised).Sum();
        own_largest = raised;
      },
      Team::OfBlock());
  const float largest = BlockMax(own_largest);
  const float sum = BlockSum(own_sum * expf(own_largest - largest));
  if (threadIdx.x == 0) {
    const float shifted = target < classes ? static_cast<float>(logits[target]) - largest : NAN;
    losses[2 * row] = logf(sum) - shifted;
  }
  if (!write_gradient) return;

  __syncthreads();  // The target's logit has been read, and may now be overwritten.
  const float inverse = 1 / sum;
  sweep.ForEach(
      [&](auto at) {
        const auto one_hot = at.FromIndex([&](int64_t i) { return i == target ? 1.0F : 0.0F; });
        at.Store(Powers<T>(at.Load(logits) - largest) * inverse - one_hot, logits);
      },
      Team::OfBlock());
}

}  // namespace
}  // namespace tessera::cuda

namespace tessera::kernels {

void CrossEntropy::RunOnCuda(const KernelContext& context) const {
  WithFloatType(logits.dtype(), [&]<typename T>(T) {
    const int64_t threads = CeilDiv(classes, 4 * cuda::kLanes<T>);
    cuda::LaunchKernel(
        context, cuda::CrossEntropyKernel<T>,
        {.blocks = logits.rows(), .threads = cuda::WholeWarps(threads, cuda::kMostLossThreads)},
        logits.data<T>(), logits.columns(), classes, targets.data<int32_t>(), losses.data<float>(),
        write_gradient);
  });
}

}  // namespace tessera::kernels
