#include "tessera/tensor/cuda/math.cuh"
#include "tessera/tensor/cuda/sum_rows.cuh"
#include "tessera/tensor/cuda/sweep.cuh"
#include "tessera/tensor/kernels/activation.h"

namespace tessera::cuda {
namespace {

using kernels::Activation;
using kernels::ActivationRows;

// An exact division takes too many instructions for bf16 to reach full memory bandwidth.
template <typename T>
TESSERA_MATH Real Sigmoid(Real x) {
  const float denominator = 1 + ExpFor<T>(-x);
  return std::is_same_v<T, float> ? 1 / denominator : __fdividef(1, denominator);
}

TESSERA_MATH Real NormalCdf(Real x) {
  return 0.5F * erfcf(x * (-std::numbers::sqrt2_v<float> / 2));
}

#include "tessera/tensor/kernels/activation_math.inc"

template <int N>
struct ActivatedVector {
  Vector<N> y, x_slope, up_slope;
};

template <Activation kActivation, typename T, int N>
__device__ ActivatedVector<N> ActivateAt(const ActivationRows<T>& k, int64_t row, At<N> at) {
  const Vector<N> x = at.Load(k.x + row * k.stride);
  const Vector<N> up = IsGated(kActivation) ? at.Load(k.up + row * k.stride) : at.Zeros();
  ActivatedVector<N> result;
  for (int i = 0; i < N; ++i) {
    const Activated lane = Activate<kActivation, T>(x[i], up[i]);
    result.y[i] = lane.y;
    result.x_slope[i] = lane.x_slope;
    result.up_slope[i] = lane.up_slope;
  }
  return result;
}

template <Activation kActivation, typename T>
__global__ void ActivationForwardKernel(RowSweep<kLanes<T>> sweep, ActivationRows<T> k) {
  sweep.ForEach([&](int64_t row, auto at) {
    at.Store(ActivateAt<kActivation>(k, row, at).y, k.y + row * k.width);
  });
}

template <int N>
struct InputGradients {
  Vector<N> x, up;
};

// Stores one vector of each output, and returns the gradients.
template <Activation kActivation, typename T, int N>
__device__ InputGradients<N> DifferentiateAt(const ActivationRows<T>& k, int64_t row, At<N> at) {
  const Vector<N> incoming = at.Load(k.y_gradient + row * k.width);
  const ActivatedVector<N> activated = ActivateAt<kActivation>(k, row, at);
  const InputGradients<N> gradients{incoming * activated.x_slope, incoming * activated.up_slope};
  at.Store(gradients.x, k.x_gradient + row * k.stride);
  if (IsGated(kActivation)) at.Store(gradients.up, k.up_gradient + row * k.stride);
  if (k.y != nullptr) at.Store(activated.y, k.y + row * k.width);
  return gradients;
}

template <Activation kActivation, typename T>
__global__ void ActivationBackwardKernel(RowSweep<kLanes<T>> sweep, ActivationRows<T> k) {
  sweep.ForEach([&](int64_t row, auto at) { DifferentiateAt<kActivation>(k, row, at); });
}

template <Activation kActivation, typename T, int N>
__global__ void ActivationAndBiasBackwardKernel(Strip<N> strip, ActivationRows<T> k, float* sums,
                                                bool accumulate) {
  InputGradients<N> sum;
  strip.ForEach([&](int64_t row, At<N> at) {
    const InputGradients<N> gradients = DifferentiateAt<kActivation>(k, row, at);
    sum.x += gradients.x;
    sum.up += gradients.up;
  });
  sums += strip.index() * k.stride;
  strip.Store(sum.x, sums, accumulate);
  if (IsGated(kActivation)) strip.Store(sum.up, sums + k.width, accumulate);
}

template <typename T>
bool IsAligned(const ActivationRows<T>& k) {
  return AreAligned(k.x, k.up, k.y, k.y_gradient, k.x_gradient, k.up_gradient);
}

template <Activation kActivation, typename T>
void Differentiate(const kernels::ActivationBackward& kernel, const KernelContext& context) {
  const ActivationRows<T> k(kernel);
  if (!kernel.bias_gradient) {
    return LaunchSweep(context, ActivationBackwardKernel<kActivation, T>,
                       {k.rows, k.width, IsAligned(k)}, k);
  }
  SumByStrips(context, k.rows, kernel.bias_gradient, kernel.workspace.data<float>(),
              [&](int64_t strips, float* sums, bool accumulate) {
                WithLanesOf<T>(k.width, IsAligned(k), [&]<int N>(At<N>) {
                  const Strip<N> strip(k.rows, k.width, strips);
                  LaunchKernel(context, ActivationAndBiasBackwardKernel<kActivation, T, N>,
                               strip.grid(), strip, k, sums, accumulate);
                });
              });
}

}  // namespace
}  // namespace tessera::cuda

namespace tessera::kernels {

void ActivationForward::RunOnCuda(const KernelContext& context) const {
  WithActivation(activation, x.dtype(), [&]<Activation kActivation, typename T>() {
    const ActivationRows<T> k(*this);
    cuda::LaunchSweep(context, cuda::ActivationForwardKernel<kActivation, T>,
                      {k.rows, k.width, cuda::IsAligned(k)}, k);
  });
}

void ActivationBackward::RunOnCuda(const KernelContext& context) const {
  WithActivation(activation, x.dtype(), [&]<Activation kActivation, typename T>() {
    cuda::Differentiate<kActivation, T>(*this, context);
  });
}

}  // namespace tessera::kernels
