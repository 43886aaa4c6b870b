#include "tessera/tensor/cuda/sum_rows.cuh"
#include "tessera/tensor/kernels/reduce.h"

namespace tessera::cuda {
namespace {

template <typename T, int N>
__global__ void SumStripsKernel(Strip<N> strip, const T* __restrict__ x, float* __restrict__ out,
                                bool accumulate) {
  Vector<N> sum;
  strip.ForEach([&](int64_t row, At<N> at) { sum += at.Load(x + row * strip.columns()); });
  strip.Store(sum, out + strip.index() * strip.columns(), accumulate);
}

}  // namespace

void SumRowsOf(const KernelContext& context, const void* x, DType dtype, int64_t rows,
               const Sink& out, float* scratch) {
  SumByStrips(context, rows, out, scratch, [&](int64_t strips, float* sums, bool accumulate) {
    WithLanes(dtype, out.elements(), AreAligned(x), [&]<typename T, int N>(T, At<N>) {
      const Strip<N> strip(rows, out.elements(), strips);
      LaunchKernel(context, SumStripsKernel<T, N>, strip.grid(), strip, static_cast<const T*>(x),
                   sums, accumulate);
    });
  });
}

}  // namespace tessera::cuda

namespace tessera::kernels {

void SumRows::RunOnCuda(const KernelContext& context) const {
  cuda::SumRowsOf(context, x.data(), x.dtype(), x.rows(), out, workspace.data<float>());
}

}  // namespace tessera::kernels
