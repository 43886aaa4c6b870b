#include "tessera/tensor/cuda/sum_rows.h"

#include "tessera/tensor/cuda/launch.cuh"
#include "tessera/tensor/cuda/vector.cuh"
#include "tessera/tensor/cuda/workspace.h"
#include "tessera/tensor/kernels/reduce.h"

namespace tessera::cuda {
namespace {

// A block's threads stand in rows of `kAcross`, which read a cache line when vectors are whole.
constexpr int kAcross = 8;
constexpr int kDown = kBlockThreads / kAcross;

// Sums each of `strips` strips of rows into its own row of `out`. The order of a column's additions
// does not depend on N.
template <typename T, int N>
__global__ void SumStripsKernel(const T* __restrict__ x, int64_t rows, int64_t columns,
                                int64_t strips, float* __restrict__ out, bool accumulate) {
  __shared__ std::array<std::array<float, kAcross * N>, kDown> partials;
  const int64_t strip = blockIdx.x % strips;
  const int64_t first_column = blockIdx.x / strips * kAcross * N;
  const int across = static_cast<int>(threadIdx.x % kAcross);
  const int down = static_cast<int>(threadIdx.x / kAcross);

  Vector<N> sum;
  if (const At<N> at{first_column + across * N}; at.index < columns) {
    const int64_t end = rows * (strip + 1) / strips;
    for (int64_t row = rows * strip / strips + down; row < end; row += kDown) {
      sum += at.Load(x + row * columns);
    }
  }
  for (int i = 0; i < N; ++i) partials[down][across * N + i] = sum[i];
  __syncthreads();

  const int64_t column = first_column + threadIdx.x;
  if (threadIdx.x >= kAcross * N || column >= columns) return;
  float total = 0;
  for (const auto& partial : partials) total += partial[threadIdx.x];
  float& result = out[strip * columns + column];
  result = accumulate ? result + total : total;
}

void LaunchStrips(const KernelContext& context, const void* x, DType dtype, int64_t rows,
                  int64_t columns, int64_t strips, float* out, bool accumulate) {
  WithLanes(dtype, columns, AreAligned(x), [&]<typename T, int N>(T, At<N>) {
    LaunchKernel(context, SumStripsKernel<T, N>, {.blocks = strips * CeilDiv(columns, kAcross * N)},
                 static_cast<const T*>(x), rows, columns, strips, out, accumulate);
  });
}

}  // namespace

void SumRowsOf(const KernelContext& context, const void* x, DType dtype, int64_t rows,
               int64_t columns, const Sink& out, float* scratch) {
  const int64_t strips = SumStrips(rows);
  if (strips == 1) {
    return LaunchStrips(context, x, dtype, rows, columns, 1, out.data<float>(), out.accumulate());
  }
  LaunchStrips(context, x, dtype, rows, columns, strips, scratch, /*accumulate=*/false);
  LaunchStrips(context, scratch, kFloat32, strips, columns, 1, out.data<float>(), out.accumulate());
}

}  // namespace tessera::cuda

namespace tessera::kernels {

void SumRows::RunOnCuda(const KernelContext& context) const {
  cuda::SumRowsOf(context, x.data(), x.dtype(), x.rows(), x.columns(), out,
                  workspace.data<float>());
}

}  // namespace tessera::kernels
