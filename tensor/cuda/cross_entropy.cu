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

using kernels::LogitStatistics;
using RowStatistics = LogitStatistics::Row;

// A vocabulary is too long for registers, so a block finds a row's maximum and sum in one pass.
template <typename T, bool kCapped>
__device__ RowStatistics StatisticsOfRow(const T* logits, int64_t classes, int64_t target,
                                         LogitCap<kCapped> capped) {
  float own_largest = -FLT_MAX;  // Finite, so that exp of a masked logit is 0 and not NaN.
  float own_sum = 0;
  Sweep<kLanes<T>>(classes, AreAligned(logits))
      .ForEach(
          [&](auto at) {
            const auto values = capped(at.Load(logits));
            const float raised = fmaxf(own_largest, values.Max());
            own_sum = own_sum * ExpFor<T>(own_largest - raised) + Powers<T>(values - raised).Sum();
            own_largest = raised;
          },
          Team::OfBlock());
  const float largest = BlockMax(own_largest);
  const float sum = BlockSum(own_sum * expf(own_largest - largest));
  const bool known = target >= 0 && target < classes;
  return {largest, sum, known ? capped(static_cast<float>(logits[target])) : NAN};
}

// This rank's classes, and the statistics of all ranks if there are several.
struct ClassRange {
  int64_t first;
  int64_t count;
  const RowStatistics* statistics;
  int64_t ranks;
};

// One block per row, as in the next.
template <typename T, bool kCapped>
__global__ void __launch_bounds__(kMostLossThreads, 1)
    LogitStatisticsKernel(const T* logits, int64_t stride, ClassRange classes,
                          const int32_t* targets, LogitCap<kCapped> capped, RowStatistics* out) {
  const int64_t row = blockIdx.x;
  const RowStatistics statistics = targets[row] < 0
                                       ? RowStatistics()
                                       : StatisticsOfRow(logits + row * stride, classes.count,
                                                         targets[row] - classes.first, capped);
  if (threadIdx.x == 0) out[row] = statistics;
}

template <typename T, bool kCapped>
__global__ void __launch_bounds__(kMostLossThreads, 1)
    CrossEntropyKernel(T* all_logits, int64_t stride, ClassRange classes, const int32_t* targets,
                       float* losses, bool write_gradient, LogitCap<kCapped> capped, float z_loss) {
  const int64_t row = blockIdx.x;
  T* logits = all_logits + row * stride;
  const Sweep<kLanes<T>> sweep(classes.count, AreAligned(logits));
  if (threadIdx.x == 0) losses[2 * row + 1] = targets[row] < 0 ? 0 : 1;
  if (targets[row] < 0) {
    if (threadIdx.x == 0) losses[2 * row] = 0;
    if (write_gradient) sweep.ForEach([&](auto at) { at.Store(0, logits); }, Team::OfBlock());
    return;
  }

  const int64_t target = targets[row] - classes.first;
  const RowStatistics statistics =
      classes.statistics != nullptr
          ? LogitStatistics::Merge(classes.statistics + row, classes.ranks, gridDim.x)
          : StatisticsOfRow(logits, classes.count, target, capped);
  const float largest = statistics.largest;
  const float sum = statistics.sum;
  const float log_sum = logf(sum);
  const float log_sum_exp = largest + log_sum;
  if (threadIdx.x == 0) {
    losses[2 * row] = log_sum - (statistics.chosen - largest) + z_loss * log_sum_exp * log_sum_exp;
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

// Calls `launch(T(), capped, grid)` for the logits of either kernel.
template <typename Kernel, typename Body>
void ForLogits(const Kernel& k, Body launch) {
  WithFloatType(k.logits.dtype(), [&]<typename T>(T) {
    const Grid grid{.blocks = k.logits.rows(),
                    .threads = WholeWarps(CeilDiv(k.classes, 4 * kLanes<T>), kMostLossThreads)};
    if (k.softcap > 0) {
      launch(T(), LogitCap<true>{k.softcap, 1 / k.softcap}, grid);
    } else {
      launch(T(), LogitCap<false>{}, grid);
    }
  });
}

}  // namespace
}  // namespace tessera::cuda

namespace tessera::kernels {

void CrossEntropy::RunOnCuda(const KernelContext& context) const {
  const cuda::ClassRange range{first_class, classes, statistics.data<LogitStatistics::Row>(),
                               statistics ? statistics.shape()[0] : 1};
  cuda::ForLogits(
      *this, [&]<typename T, bool kCapped>(T, cuda::LogitCap<kCapped> capped, auto grid) {
        cuda::LaunchKernel(context, cuda::CrossEntropyKernel<T, kCapped>, grid, logits.data<T>(),
                           logits.columns(), range, targets.data<int32_t>(), losses.data<float>(),
                           write_gradient, capped, z_loss);
      });
}

void LogitStatistics::RunOnCuda(const KernelContext& context) const {
  cuda::ForLogits(
      *this, [&]<typename T, bool kCapped>(T, cuda::LogitCap<kCapped> capped, auto grid) {
        cuda::LaunchKernel(context, cuda::LogitStatisticsKernel<T, kCapped>, grid, logits.data<T>(),
                           logits.columns(), cuda::ClassRange{first_class, classes},
                           targets.data<int32_t>(), capped, out.data<Row>());
      });
}

}  // namespace tessera::kernels
