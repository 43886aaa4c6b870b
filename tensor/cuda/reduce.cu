// SumRows is in sum_rows.cu, which the norms use too.
#include "tessera/tensor/cuda/batch.cuh"
#include "tessera/tensor/cuda/block_reduce.cuh"
#include "tessera/tensor/cuda/sweep.cuh"
#include "tessera/tensor/kernels/exact_sum.h"
#include "tessera/tensor/kernels/reduce.h"

namespace tessera::cuda {
namespace {

using kernels::ExactSum;

struct OrderedSum {
  const void* parts;
  float* out;
  int64_t count;
  int64_t elements;
  DType dtype;
  bool accumulate;

  int64_t blocks() const { return CeilDiv(elements, Chunk::kElements); }
};

template <typename T>
__device__ void SumChunkInOrder(const OrderedSum& item, Chunk chunk) {
  const T* parts = static_cast<const T*>(item.parts) + chunk.first;
  float* out = item.out + chunk.first;
  const bool aligned = AreAligned(parts, out) && item.elements % kLanes<float> == 0;
  Sweep<kLanes<float>>(chunk.count, aligned)
      .ForEach(
          [&](auto at) {
            auto sum = item.accumulate ? at.Load(out) : at.Zeros();
            for (int64_t i = 0; i < item.count; ++i) sum += at.Load(parts + i * item.elements);
            at.Store(sum, out);
          },
          Team::OfBlock());
}

__global__ void SumInOrderKernel(const __grid_constant__ Batch<OrderedSum> batch) {
  const auto [item, block] = batch.OfThisBlock();
  if (item.dtype == kBFloat16) {
    SumChunkInOrder<BFloat16>(item, Chunk(block, item.elements));
  } else {
    SumChunkInOrder<float>(item, Chunk(block, item.elements));
  }
}

__global__ void AddExactlyKernel(const float* value, ExactSum* sum) { sum->Add(*value); }

// Integer additions commute, so these leave the same bits in any order.
__device__ void AddAtomically(int64_t& word, int64_t amount) {
  using Word = unsigned long long;  // The type that atomicAdd is declared for.
  if (amount != 0) atomicAdd(reinterpret_cast<Word*>(&word), static_cast<Word>(amount));
}

constexpr int64_t kPiece = kernels::AddSquares::kPiece;
constexpr int kBlockWarps = kBlockThreads / kWarpThreads;
constexpr int64_t kBlockPieces = 4 * kBlockWarps;

struct SquaredMatrix {
  const float* data;
  int64_t columns;
  int64_t pieces;

  int64_t blocks() const { return CeilDiv(pieces, kBlockPieces); }
};

// Computed by one warp. An element is assigned to the same lane of the same thread whether or not
// it is aligned.
__device__ float SumOfSquares(const float* __restrict__ piece, int64_t length) {
  constexpr int N = kLanes<float>;
  const int64_t whole = AreAligned(piece) ? length / N * N : 0;
  Vector<N> sum;
  int64_t first = threadIdx.x % kWarpThreads * N;
  for (; first < whole; first += kWarpThreads * N) {
    const Vector<N> values = At<N>{first}.Load(piece);
    sum += values * values;
  }
  for (; first < length; first += kWarpThreads * N) {
    const Vector<N> values =
        At<N>{first}.FromIndex([&](int64_t i) { return i < length ? piece[i] : 0.0F; });
    sum += values * values;
  }
  return WarpSum(sum.Sum());
}

__global__ void AddSquaresKernel(const __grid_constant__ Batch<SquaredMatrix> batch,
                                 ExactSum* total) {
  __shared__ ExactSum of_block;
  if (threadIdx.x < ExactSum::kWords) of_block.words[threadIdx.x] = 0;
  __syncthreads();

  const auto [matrix, block] = batch.OfThisBlock();
  const int64_t row_pieces = CeilDiv(matrix.columns, kPiece);
  const int64_t end = std::min((block + 1) * kBlockPieces, matrix.pieces);
  for (int64_t i = block * kBlockPieces + threadIdx.x / kWarpThreads; i < end; i += kBlockWarps) {
    const int64_t column = i % row_pieces * kPiece;
    const float sum = SumOfSquares(matrix.data + i / row_pieces * matrix.columns + column,
                                   std::min(matrix.columns - column, +kPiece));
    if (threadIdx.x % kWarpThreads != 0) continue;
    ExactSum::Split(sum, [](int i, int64_t amount) { AddAtomically(of_block.words[i], amount); });
  }
  __syncthreads();
  if (threadIdx.x < ExactSum::kWords) {
    AddAtomically(total->words[threadIdx.x], of_block.words[threadIdx.x]);
  }
}

}  // namespace
}  // namespace tessera::cuda

namespace tessera::kernels {

void SumInOrder::RunOnCuda(const KernelContext& context) const {
  cuda::LaunchBatches(context, cuda::SumInOrderKernel, items, [](const Item& item) {
    const DType dtype = item.parts.dtype();
    TESSERA_CHECK(dtype == kFloat32 || dtype == kBFloat16, "SumInOrder cannot add ", NameOf(dtype));
    return cuda::OrderedSum{.parts = item.parts.data(),
                            .out = item.out.data<float>(),
                            .count = item.parts.rows(),
                            .elements = item.out.elements(),
                            .dtype = dtype,
                            .accumulate = item.out.accumulate()};
  });
}

void AddExactly::RunOnCuda(const KernelContext& context) const {
  cuda::LaunchKernel(context, cuda::AddExactlyKernel, {.blocks = 1, .threads = 1},
                     value.data<float>(), sum.data<ExactSum>());
}

void AddSquares::RunOnCuda(const KernelContext& context) const {
  const auto describe = [](const In& matrix) {
    return cuda::SquaredMatrix{.data = matrix.data<float>(),
                               .columns = matrix.columns(),
                               .pieces = matrix.rows() * CeilDiv(matrix.columns(), kPiece)};
  };
  cuda::LaunchBatches(context, cuda::AddSquaresKernel, matrices, describe, sum.data<ExactSum>());
}

}  // namespace tessera::kernels
