#pragma once

#include "tessera/tensor/cuda/workspace.h"

namespace tessera::cuda {

// How attention is split into batched GEMMs, and the workspace that they need.
//
// A unit is one key and value head of one sample, with its query group: the query heads that use
// it. A round packs some units into the workspace, and each of its batched GEMMs has one matrix per
// unit. Queries are packed as [length, group, head_dim], so that a range of positions of a query
// group is one matrix, and the key and value gradients are summed over the query group inside a
// GEMM.
struct TiledAttentionPlan : Layout {
  // Keys are padded with zeros to a multiple of this, which aligns every row of scores.
  static constexpr int64_t kKeyMultiple = 8;

  TiledAttentionPlan(const kernels::AttentionProblem& p, DType dtype, bool backward);

  int64_t units = 0;  // Zero if there is nothing to do.
  int64_t round_units = 0;
  int64_t tile_length = 0;  // In positions.
  int64_t padded_length = 0;

  Region blas, queries, keys, values, scores, probabilities;
  // Backward only.
  Region output_gradients, probability_gradients, score_gradients, key_gradients, value_gradients;
};

}  // namespace tessera::cuda
