#include "tessera/tensor/cuda/block_reduce.cuh"
#include "tessera/tensor/cuda/held_row.cuh"
#include "tessera/tensor/kernels/norm.h"

namespace tessera::cuda {
namespace {

template <typename T>
struct NormForwardArguments {
  const T *x, *addend, *weight, *bias;
  T *sum, *y;
  float* statistics;
  int64_t width;
  float epsilon, weight_offset;
  bool centered;
};

// One block per row.
template <typename T, int N>
__global__ void __launch_bounds__(kMostRowThreads, std::is_same_v<T, float> ? 1 : 2)
    NormForwardKernel(NormForwardArguments<T> k) {
  const int64_t row = blockIdx.x;
  const int64_t start = row * k.width;
  const auto values = HoldRow<N>(k.width, [&](At<N> at) {
    const Vector<N> x = at.Load(k.x + start);
    return k.addend != nullptr ? RoundedTo<T>(x + at.Load(k.addend + start)) : x;
  });

  const auto count = static_cast<float>(k.width);
  const float mean = k.centered ? BlockSum(values.Sum([](auto x) { return x; })) / count : 0;
  const float squares = BlockSum(values.Sum([&](auto x) { return (x - mean) * (x - mean); }));
  const float rstd = 1 / sqrtf(squares / count + k.epsilon);
  if (threadIdx.x == 0) {
    k.statistics[2 * row] = mean;
    k.statistics[2 * row + 1] = rstd;
  }

  // The sum is stored last, because it may alias an input that a long row reads again.
  values.ForEach([&](At<N> at, const Vector<N>& x) {
    Vector<N> y = (x - mean) * rstd * (at.Load(k.weight) + k.weight_offset);
    if (k.bias != nullptr) y += at.Load(k.bias);
    if (k.addend != nullptr) at.Store(x, k.sum + start);
    at.Store(y, k.y + start);
  });
}

template <typename T, int N>
void NormForwardAs(const kernels::NormForward& k, const KernelContext& context) {
  LaunchKernel(context, NormForwardKernel<T, N>, GridOfRows<N>(k.x.rows(), k.x.columns()),
               NormForwardArguments<T>{.x = k.x.data<T>(),
                                       .addend = k.addend.data<T>(),
                                       .weight = k.weight.data<T>(),
                                       .bias = k.bias.data<T>(),
                                       .sum = k.sum.data<T>(),
                                       .y = k.y.data<T>(),
                                       .statistics = k.statistics.data<float>(),
                                       .width = k.x.columns(),
                                       .epsilon = k.epsilon,
                                       .weight_offset = k.weight_offset,
                                       .centered = k.centered});
}

}  // namespace
}  // namespace tessera::cuda

namespace tessera::kernels {

void NormForward::RunOnCuda(const KernelContext& context) const {
  const bool aligned =
      cuda::AreAligned(x.data(), addend.data(), weight.data(), bias.data(), sum.data(), y.data());
  cuda::WithLanes(x.dtype(), x.columns(), aligned, [&]<typename T, int N>(T, cuda::At<N>) {
    cuda::NormForwardAs<T, N>(*this, context);
  });
}

}  // namespace tessera::kernels
