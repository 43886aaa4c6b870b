// Backward sorts the tokens by table entry, so that each row of the table has one writer and a
// fixed order of additions. One thread would then add all gradients of a frequent token, so the
// sorted tokens are also cut into chunks: an entry's first chunk is added to the table, its later
// chunks go to partial sums, and a second kernel adds those.
#include "tessera/tensor/cuda/merge_runs.cuh"
#include "tessera/tensor/cuda/sweep.cuh"
#include "tessera/tensor/cuda/workspace.h"
#include "tessera/tensor/kernels/embedding.h"

namespace tessera::cuda {
namespace {

template <typename T>
__global__ void EmbeddingForwardKernel(RowSweep<kLanes<T>> sweep, const int32_t* indices,
                                       const T* table, int64_t entries, int64_t entries_before,
                                       int64_t entries_after, T* out) {
  sweep.ForEach([&](int64_t row, auto at) {
    const int64_t index = indices[row];
    const bool known = index >= 0 && index < entries;
    const float absent = index >= -entries_before && index < entries + entries_after ? 0.0F : NAN;
    at.Store(known ? at.Load(table + index * sweep.columns()) : absent,
             out + row * sweep.columns());
  });
}

// A token's entry in the high 32 bits and its position in the low 32, so keys are unique. Negative
// indices become huge entries.
using SortKey = uint64_t;
__device__ int64_t EntryOf(SortKey key) { return static_cast<int64_t>(key >> 32); }
__device__ int64_t PositionOf(SortKey key) { return static_cast<int64_t>(key & 0xffffffffU); }

constexpr int64_t kChunk = EmbeddingBackwardLayout::kChunk;

__global__ void MakeKeysKernel(const int32_t* indices, int64_t count, int64_t padding,
                               SortKey* keys) {
  Team::OfGrid().ForEach(count, [&](int64_t i) {
    const int32_t index = indices[i] == padding ? -1 : indices[i];
    keys[i] = SortKey{static_cast<uint32_t>(index)} << 32 | static_cast<SortKey>(i);
  });
}

// A warp takes a row of the table, and zeroes it unless a token is about to write it.
__global__ void ZeroUnusedRowsKernel(Sweep<kLanes<float>> row, const SortKey* keys, int64_t count,
                                     int64_t entries, int64_t width, float* table) {
  const int64_t entry = Team::OfGrid().rank / kWarpThreads;
  if (entry >= entries) return;
  const int64_t place = CountBelow(keys, 0, count, static_cast<SortKey>(entry) << 32);
  if (place < count && EntryOf(keys[place]) == entry) return;
  row.ForEach([&](auto at) { at.Store(0, table + entry * width); },
              {threadIdx.x % kWarpThreads, kWarpThreads});
}

// A row of the sweep is a sorted token. Only the first of an entry in a chunk has work.
template <typename T>
__global__ void AddChunksKernel(RowSweep<kLanes<float>> sweep, const SortKey* keys,
                                const T* gradients, int64_t entries, float* table, bool accumulate,
                                float* chunk_sums) {
  const int64_t width = sweep.columns();
  sweep.ForEach([&](int64_t first, auto at) {
    const int64_t entry = EntryOf(keys[first]);
    const bool continues = first > 0 && EntryOf(keys[first - 1]) == entry;
    if (entry >= entries || (continues && first % kChunk != 0)) return;
    float* destination = continues ? chunk_sums + first / kChunk * width : table + entry * width;
    auto sum = continues || !accumulate ? at.Zeros() : at.Load(destination);
    const int64_t end = std::min(RoundUp(first + 1, kChunk), sweep.rows());
    for (int64_t i = first; i < end && EntryOf(keys[i]) == entry; ++i) {
      sum += at.Load(gradients + PositionOf(keys[i]) * width);
    }
    at.Store(sum, destination);
  });
}

// A row of the sweep is a chunk. Only the first into which an entry's run continues has work.
__global__ void AddChunkSumsKernel(RowSweep<kLanes<float>> sweep, const SortKey* keys,
                                   const float* chunk_sums, int64_t entries, float* table) {
  const int64_t width = sweep.columns();
  sweep.ForEach([&](int64_t first, auto at) {
    const int64_t entry = EntryOf(keys[first * kChunk]);
    const auto continues_into = [&](int64_t chunk) {
      return chunk > 0 && chunk < sweep.rows() && EntryOf(keys[chunk * kChunk - 1]) == entry &&
             EntryOf(keys[chunk * kChunk]) == entry;
    };
    if (entry >= entries || !continues_into(first) || continues_into(first - 1)) return;
    auto sum = at.Load(table + entry * width);
    for (int64_t i = first; continues_into(i); ++i) sum += at.Load(chunk_sums + i * width);
    at.Store(sum, table + entry * width);
  });
}

// Returns whichever of the two buffers the sorted keys end in.
const SortKey* SortTokens(const KernelContext& context, const In& indices, int64_t padding,
                          SortKey* keys, SortKey* spare) {
  const int64_t count = indices.elements();
  const Grid grid{.blocks = CeilDiv(count, kBlockThreads)};
  LaunchKernel(context, MakeKeysKernel, grid, indices.data<int32_t>(), count, padding, keys);
  SortedRuns runs{.lines = 1, .count = count, .width = 1};
  return MergeRuns(context, runs, /*kept=*/count, keys, spare);
}

void RunEmbeddingBackward(const kernels::EmbeddingBackward& k, const KernelContext& context) {
  const EmbeddingBackwardLayout layout(k);
  const SortKey* keys =
      SortTokens(context, k.indices, k.padding, layout.keys.Within<SortKey>(k.workspace.data()),
                 layout.spare_keys.Within<SortKey>(k.workspace.data()));
  const int64_t count = k.indices.elements();
  const int64_t entries = std::min(k.table_gradient.rows(), int64_t{1} << 31);
  const int64_t width = k.table_gradient.columns();
  auto* table = k.table_gradient.data<float>();
  auto* chunk_sums = layout.chunk_sums.Within<float>(k.workspace.data());
  const bool aligned = AreAligned(k.out_gradient.data(), table);
  const bool accumulate = k.table_gradient.accumulate();
  if (!accumulate) {
    LaunchKernel(context, ZeroUnusedRowsKernel, {CeilDiv(entries, kBlockThreads / kWarpThreads)},
                 Sweep<kLanes<float>>(width, aligned && width % kLanes<float> == 0), keys, count,
                 entries, width, table);
  }
  WithFloatType(k.out_gradient.dtype(), [&]<typename T>(T) {
    LaunchSweep(context, AddChunksKernel<T>, {count, width, aligned}, keys,
                k.out_gradient.data<T>(), entries, table, accumulate, chunk_sums);
  });
  LaunchSweep(context, AddChunkSumsKernel, {CeilDiv(count, kChunk), width, aligned}, keys,
              chunk_sums, entries, table);
}

}  // namespace
}  // namespace tessera::cuda

namespace tessera::kernels {

void EmbeddingForward::RunOnCuda(const KernelContext& context) const {
  WithFloatType(table.dtype(), [&]<typename T>(T) {
    cuda::LaunchSweep(
        context, cuda::EmbeddingForwardKernel<T>,
        {indices.elements(), table.columns(), cuda::AreAligned(table.data(), out.data())},
        indices.data<int32_t>(), table.data<T>(), table.rows(), entries_before, entries_after,
        out.data<T>());
  });
}

void EmbeddingBackward::RunOnCuda(const KernelContext& context) const {
  cuda::RunEmbeddingBackward(*this, context);
}

}  // namespace tessera::kernels
