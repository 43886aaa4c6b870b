#include "tessera/tensor/cuda/sweep.cuh"
#include "tessera/tensor/kernels/gemm.h"

namespace tessera::cuda {
namespace {

// Sets c to what the product is added to: its old value or zero, plus any bias.
template <typename T, typename C>
__global__ void StartFromBiasKernel(RowSweep<kLanes<T, C>> sweep, const T* bias, C* c,
                                    int64_t stride, bool accumulate) {
  sweep.ForEach([&](int64_t row, auto at) {
    auto start = accumulate ? at.Load(c + row * stride) : at.Zeros();
    if (bias != nullptr) start += at.Load(bias);
    at.Store(start, c + row * stride);
  });
}

template <typename T, typename C>
void StartFromBias(const kernels::Gemm& k, const KernelContext& context) {
  const bool aligned = AreAligned(k.bias.data(), k.c.data()) && k.c.columns() % kLanes<T, C> == 0;
  LaunchSweep(context, StartFromBiasKernel<T, C>, {k.m, k.n, aligned}, k.bias.data<T>(),
              k.c.data<C>(), k.c.columns(), k.c.accumulate());
}

Factor FactorOf(const In& matrix, bool transposed, int64_t batch) {
  return {.data = matrix.data(),
          .dtype = matrix.dtype(),
          .stride = matrix.columns(),
          .batch_stride = matrix.elements() / batch,
          .transposed = transposed};
}

}  // namespace
}  // namespace tessera::cuda

namespace tessera::kernels {

void Gemm::RunOnCuda(const KernelContext& context) const {
  if (bias || k == 0) {
    if (a.dtype() == kFloat32) {
      cuda::StartFromBias<float, float>(*this, context);
    } else {
      WithFloatType(c.dtype(),
                    [&]<typename C>(C) { cuda::StartFromBias<BFloat16, C>(*this, context); });
    }
  }
  if (m == 0 || n == 0 || k == 0) return;
  cuda::Blas& blas = cuda::BlasOf(context);
  blas.UseWorkspace(workspace.data(), workspace.bytes());
  blas.Multiply({.m = m, .n = n, .k = k, .batch = batch, .accumulate = bias || c.accumulate()},
                cuda::FactorOf(a, transpose_a, batch), cuda::FactorOf(b, transpose_b, batch),
                {.data = c.data(),
                 .dtype = c.dtype(),
                 .stride = c.columns(),
                 .batch_stride = c.elements() / batch});
}

}  // namespace tessera::kernels
