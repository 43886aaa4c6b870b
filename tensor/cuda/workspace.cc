#include "tessera/tensor/cuda/workspace.h"

#include <algorithm>

#include "tessera/tensor/cuda/attention_plan.h"

namespace tessera::cuda {

Region Layout::Take(int64_t elements, DType dtype) {
  const Region region{.offset = bytes_, .bytes = RoundUp(elements * SizeOf(dtype), kAlignment)};
  bytes_ += region.bytes;
  return region;
}

// 32 MiB is NVIDIA's advice for Hopper. A product that takes microseconds has no use for it.
int64_t BlasWorkspaceBytes(double multiply_adds) {
  if (multiply_adds == 0) return 0;
  return multiply_adds < 0x1p26 ? kMiB : 32 * kMiB;
}

int64_t SumStrips(int64_t rows) { return std::clamp<int64_t>(CeilDiv(rows, 256), 1, 256); }

int64_t SumScratchFloats(int64_t rows, int64_t columns) {
  const int64_t strips = SumStrips(rows);
  return strips == 1 ? 0 : strips * columns;
}

// Enough blocks to fill a GPU, with enough rows each that their partial sums are little traffic.
NormBackwardLayout::NormBackwardLayout(const kernels::NormBackward& k)
    : blocks(std::min<int64_t>(CeilDiv(k.x.rows(), 8), 1024)),
      weight_partials(Take(blocks * k.x.columns(), kFloat32)),
      bias_partials(Take(k.bias_gradient ? blocks * k.x.columns() : 0, kFloat32)),
      sum_scratch(Take(SumScratchFloats(blocks, k.x.columns()), kFloat32)) {}

EmbeddingBackwardLayout::EmbeddingBackwardLayout(const kernels::EmbeddingBackward& k)
    : keys(Take(k.indices.elements(), kInt64)),
      spare_keys(Take(k.indices.elements(), kInt64)),
      chunk_sums(
          Take(CeilDiv(k.indices.elements(), kChunk) * k.table_gradient.columns(), kFloat32)) {}

int64_t WorkspaceBytes(const kernels::AttentionBackward& k) {
  return AttentionPlan(k.problem, k.query.dtype(), /*backward=*/true).bytes();
}

int64_t WorkspaceBytes(const kernels::AttentionForward& k) {
  return AttentionPlan(k.problem, k.query.dtype(), /*backward=*/false).bytes();
}

int64_t WorkspaceBytes(const kernels::EmbeddingBackward& k) {
  return EmbeddingBackwardLayout(k).bytes();
}

int64_t WorkspaceBytes(const kernels::Gemm& k) {
  return BlasWorkspaceBytes(static_cast<double>(k.m) * k.n * k.k);
}

int64_t WorkspaceBytes(const kernels::NormBackward& k) { return NormBackwardLayout(k).bytes(); }

int64_t WorkspaceBytes(const kernels::SumRows& k) {
  return SumScratchFloats(k.x.rows(), k.x.columns()) * SizeOf(kFloat32);
}

}  // namespace tessera::cuda
