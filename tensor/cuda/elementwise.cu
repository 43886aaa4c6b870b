#include "tessera/tensor/cuda/sweep.cuh"
#include "tessera/tensor/kernels/elementwise.h"

namespace tessera::cuda {
namespace {

template <typename X, typename Y>
__global__ void ScaleKernel(Sweep<kLanes<X, Y>> sweep, const X* x, const float* scale, float factor,
                            Y* out) {
  if (scale != nullptr) factor *= *scale;
  if (factor == 1 && static_cast<const void*>(x) == out) return;
  sweep.ForEach([&](auto at) { at.Store(at.Load(x) * factor, out); });
}

// In this and the next, a row is one repeat of the shorter operand.
template <typename X, typename Addend, typename Y>
__global__ void ScaleAddKernel(RowSweep<kLanes<X, Addend, Y>> sweep, const X* x,
                               const Addend* addend, const float* scale, float factor, Y* out) {
  if (scale != nullptr) factor *= *scale;
  sweep.ForEach([&](int64_t row, auto at) {
    const int64_t start = row * sweep.columns();
    at.Store(at.Load(x + start) * factor + at.Load(addend), out + start);
  });
}

template <typename T>
__global__ void MultiplyKernel(RowSweep<kLanes<T>> sweep, const T* x, const T* y, T* out) {
  sweep.ForEach([&](int64_t row, auto at) {
    const int64_t start = row * sweep.columns();
    at.Store(at.Load(x + start) * at.Load(y), out + start);
  });
}

template <typename X, typename Y>
void ScaleAddAs(const kernels::ScaleAdd& k, const KernelContext& context) {
  const int64_t count = k.x.elements();
  const bool aligned = AreAligned(k.x.data(), k.addend.data(), k.out.data());
  if (!k.addend) {
    return LaunchSweep(context, ScaleKernel<X, Y>, {count, aligned}, k.x.data<X>(),
                       k.scale.data<float>(), k.factor, k.out.data<Y>());
  }
  const int64_t period = k.addend.elements();
  WithFloatType(k.addend.dtype(), [&]<typename Addend>(Addend) {
    LaunchSweep(context, ScaleAddKernel<X, Addend, Y>, {count / period, period, aligned},
                k.x.data<X>(), k.addend.data<Addend>(), k.scale.data<float>(), k.factor,
                k.out.data<Y>());
  });
}

}  // namespace
}  // namespace tessera::cuda

namespace tessera::kernels {

void ScaleAdd::RunOnCuda(const KernelContext& context) const {
  if (x.elements() == 0) return;
  WithFloatType(x.dtype(), [&]<typename X>(X) {
    WithFloatType(out.dtype(), [&]<typename Y>(Y) { cuda::ScaleAddAs<X, Y>(*this, context); });
  });
}

void Multiply::RunOnCuda(const KernelContext& context) const {
  if (x.elements() == 0) return;
  const bool aligned = cuda::AreAligned(x.data(), y.data(), out.data());
  WithFloatType(x.dtype(), [&]<typename T>(T) {
    cuda::LaunchSweep(context, cuda::MultiplyKernel<T>,
                      {x.elements() / y.elements(), y.elements(), aligned}, x.data<T>(),
                      y.data<T>(), out.data<T>());
  });
}

}  // namespace tessera::kernels
