#pragma once

#include "tessera/tensor/kernels/attention.h"

namespace tessera::cuda {

// The arguments of attention forward or backward as raw pointers, for both the tiled and the fused
// path. Each points to the first head, so the column offsets in `problem` are ignored.
struct AttentionCall {
  kernels::AttentionProblem problem;
  DType dtype = kBFloat16;
  bool backward = false;
  bool deterministic = false;  // Backward only.
  bool has_documents = false;  // For plans, which are made before `document_starts` has an address.

  const void* query = nullptr;
  const void* key = nullptr;
  const void* value = nullptr;
  void* output = nullptr;  // Backward only reads this and the next.
  float* log_sum_exp = nullptr;
  const int32_t* document_starts = nullptr;
  const void* output_gradient = nullptr;
  void* query_gradient = nullptr;
  void* key_gradient = nullptr;
  void* value_gradient = nullptr;
  // In elements, from one position to the next. A gradient has the same stride as its tensor.
  int64_t query_stride = 0;
  int64_t key_stride = 0;
  int64_t value_stride = 0;
  void* workspace = nullptr;

  int64_t output_stride() const { return problem.heads * problem.head_dim; }
};

// Uses cuBLAS and Tessera's own kernels, and supports any call. `TiledAttentionPlan` lays out the
// workspace.
void RunTiledAttention(const KernelContext& context, const AttentionCall& call);

}  // namespace tessera::cuda
