// Sums over the rows of a matrix, which is cut into strips of rows. The order of a column's
// additions depends on the number of rows alone.
#pragma once

#include "tessera/tensor/cuda/launch.cuh"
#include "tessera/tensor/cuda/vector.cuh"
#include "tessera/tensor/cuda/workspace.h"

namespace tessera::cuda {

// A block's part of a matrix: some columns of one strip.
template <int N>
class Strip {
 public:
  // Threads are arranged in rows of `kAcross`, each of which reads one cache line with full
  // vectors.
  static constexpr int kAcross = 8;
  static constexpr int kDown = kBlockThreads / kAcross;

  Strip(int64_t rows, int64_t columns, int64_t strips)
      : rows_(rows), columns_(columns), strips_(strips), across_(CeilDiv(columns, kAcross * N)) {}

  Grid grid() const { return {.blocks = strips_ * across_}; }
  __device__ int64_t index() const { return blockIdx.x / across_; }
  __device__ int64_t columns() const { return columns_; }

  // Calls `body(row, at)` for this thread's share.
  template <typename Body>
  __device__ void ForEach(Body body) const {
    const At<N> at{first_column() + threadIdx.x % kAcross * N};
    if (at.index >= columns_) return;
    const int64_t end = rows_ * (index() + 1) / strips_;
    for (int64_t row = rows_ * index() / strips_ + threadIdx.x / kAcross; row < end; row += kDown) {
      body(row, at);
    }
  }

  // Adds up what the block's threads have summed, into its columns of the row `out`.
  __device__ void Store(const Vector<N>& sum, float* out, bool accumulate) const {
    __shared__ std::array<std::array<float, kAcross * N>, kDown> partials;
    for (int i = 0; i < N; ++i)
      partials[threadIdx.x / kAcross][threadIdx.x % kAcross * N + i] = sum[i];
    __syncthreads();
    const int64_t column = first_column() + threadIdx.x;
    if (threadIdx.x < kAcross * N && column < columns_) {
      float total = 0;
      for (const auto& partial : partials) total += partial[threadIdx.x];
      out[column] = accumulate ? out[column] + total : total;
    }
    __syncthreads();  // Another call writes the same memory.
  }

 private:
  __device__ int64_t first_column() const { return blockIdx.x % across_ * kAcross * N; }

  int64_t rows_;
  int64_t columns_;
  int64_t strips_;
  unsigned across_;
};

// `kernels::SumRows` of a matrix that need not be an operand. `scratch` holds `SumScratchFloats`.
void SumRowsOf(const KernelContext& context, const void* x, DType dtype, int64_t rows,
               const Sink& out, float* scratch);

// The same for a matrix that a kernel computes. `launch(strips, sums, accumulate)` queues it, to
// give each strip's sum to its own row of `sums`.
template <typename Launch>
void SumByStrips(const KernelContext& context, int64_t rows, const Sink& out, float* scratch,
                 Launch launch) {
  const int64_t strips = SumStrips(rows);
  if (strips == 1) return launch(1, out.data<float>(), out.accumulate());
  launch(strips, scratch, false);
  SumRowsOf(context, scratch, kFloat32, strips, out, nullptr);  // These rows fit one strip.
}

}  // namespace tessera::cuda
