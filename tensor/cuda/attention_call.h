#pragma once

#include "tessera/tensor/kernels/attention.h"

namespace tessera::cuda {

// Either attention kernel with plain addresses, as the tiled and the fused path both take it. Each
// address is that of the first head, so the columns in `problem` no longer count.
struct AttentionCall {
  kernels::AttentionProblem problem;
  DType dtype = kBFloat16;
  bool backward = false;
  bool deterministic = false;  // Of backward.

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
  // In elements, from one position to the next. A gradient has its tensor's.
  int64_t query_stride = 0;
  int64_t key_stride = 0;
  int64_t value_stride = 0;
  void* workspace = nullptr;

  int64_t output_stride() const { return problem.heads * problem.head_dim; }
};

// By cuBLAS and kernels of our own, which take any call. The workspace is `TiledAttentionPlan`'s.
void RunTiledAttention(const KernelContext& context, const AttentionCall& call);

}  // namespace tessera::cuda
