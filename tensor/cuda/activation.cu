#include "tessera/tensor/cuda/math.cuh"
#include "tessera/tensor/cuda/sweep.cuh"
#include "tessera/tensor/kernels/activation.h"

namespace tessera::cuda {
namespace {

#include "tessera/tensor/kernels/activation_math.inc"

template <typename T>
__global__ void GeluForwardKernel(Sweep<kLanes<T>> sweep, const T* x, T* y) {
  sweep.ForEach([&](auto at) {
    auto values = at.Load(x);
    for (float& value : values.lanes) value = Gelu(value);
    at.Store(values, y);
  });
}

template <typename T>
__global__ void GeluBackwardKernel(Sweep<kLanes<T>> sweep, const T* x, const T* y_gradient,
                                   T* x_gradient) {
  sweep.ForEach([&](auto at) {
    auto values = at.Load(x);
    const auto incoming = at.Load(y_gradient);
    for (float& value : values.lanes) value = GeluSlope(value);
    at.Store(incoming * values, x_gradient);
  });
}

template <typename T>
__global__ void SwiGluForwardKernel(Sweep<kLanes<T>> sweep, const T* gate, const T* up, T* y) {
  sweep.ForEach([&]<int N>(At<N> at) {
    const Vector<N> gates = at.Load(gate);
    const Vector<N> ups = at.Load(up);
    at.Store(Vector<N>::From([&](int i) { return SwiGlu(gates[i], ups[i]); }), y);
  });
}

template <typename T>
__global__ void SwiGluBackwardKernel(Sweep<kLanes<T>> sweep, const T* gate, const T* up,
                                     const T* y_gradient, T* gate_gradient, T* up_gradient) {
  sweep.ForEach([&]<int N>(At<N> at) {
    Vector<N> gates = at.Load(gate);
    Vector<N> ups = at.Load(up);
    const Vector<N> incoming = at.Load(y_gradient);
    for (int i = 0; i < N; ++i) {
      const SwiGluGradients gradients = SwiGluGradient(gates[i], ups[i], incoming[i]);
      gates[i] = gradients.gate;
      ups[i] = gradients.up;
    }
    at.Store(gates, gate_gradient);
    at.Store(ups, up_gradient);
  });
}

// Launches a kernel that takes a sweep and then these operands, which are all alike.
template <typename T, typename Kernel, typename... Operands>
void LaunchActivation(const KernelContext& context, Kernel kernel, const In& first,
                      const Operands&... others) {
  LaunchSweep(context, kernel, {first.elements(), AreAligned(first.data(), others.data()...)},
              first.data<T>(), others.template data<T>()...);
}

}  // namespace
}  // namespace tessera::cuda

namespace tessera::kernels {

void GeluForward::RunOnCuda(const KernelContext& context) const {
  WithFloatType(x.dtype(), [&]<typename T>(T) {
    cuda::LaunchActivation<T>(context, cuda::GeluForwardKernel<T>, x, y);
  });
}

void GeluBackward::RunOnCuda(const KernelContext& context) const {
  WithFloatType(x.dtype(), [&]<typename T>(T) {
    cuda::LaunchActivation<T>(context, cuda::GeluBackwardKernel<T>, x, y_gradient, x_gradient);
  });
}

void SwiGluForward::RunOnCuda(const KernelContext& context) const {
  WithFloatType(gate.dtype(), [&]<typename T>(T) {
    cuda::LaunchActivation<T>(context, cuda::SwiGluForwardKernel<T>, gate, up, y);
  });
}

void SwiGluBackward::RunOnCuda(const KernelContext& context) const {
  WithFloatType(gate.dtype(), [&]<typename T>(T) {
    cuda::LaunchActivation<T>(context, cuda::SwiGluBackwardKernel<T>, gate, up, y_gradient,
                              gate_gradient, up_gradient);
  });
}

}  // namespace tessera::kernels
