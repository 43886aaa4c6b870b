// Causal attention with grouped key and value heads. It works tile by tile and skips masked tiles,
// so its memory is linear in the length. How it tiles is each device's own business: a fused kernel
// needs nothing but these operands.
#pragma once

#include "tessera/tensor/kernel.h"
#include "tessera/tensor/kernels/random.h"

namespace tessera::kernels {

// Query, key and value are each [batch, length, width], with their heads side by side from the
// given column on. So they may be three tensors, or three parts of one.
struct AttentionProblem {
  int64_t batch = 0;
  int64_t length = 0;
  int64_t heads = 0;
  int64_t key_value_heads = 0;  // Query head h uses key and value head h / group().
  int64_t head_dim = 0;
  int64_t query_column = 0;
  int64_t key_column = 0;
  int64_t value_column = 0;
  float scale = 1;      // Of the scores.
  DropoutMask dropout;  // On the probabilities: row head * length + query, column key.

  TESSERA_HOST_DEVICE int64_t group() const { return heads / key_value_heads; }
  // Of one product with the scores, of which the masked half is skipped.
  double ProductFlops() const { return 1.0 * batch * heads * length * (length + 1) * head_dim; }
};

struct AttentionForward {
  In query;
  In key;
  In value;
  Out output;       // [batch, length, heads * head_dim].
  Out log_sum_exp;  // fp32 [batch, heads, length], of the scaled scores.
  AttentionProblem problem;
  Out workspace;
  int64_t WorkspaceBytes(const DeviceTraits& device) const;
  double Flops() const { return 2 * problem.ProductFlops(); }
  TESSERA_KERNEL(AttentionForward, query, key, value, output, log_sum_exp, workspace);
};

// Each gradient is laid out like its input. Only the columns of its heads are written.
struct AttentionBackward {
  In query;
  In key;
  In value;
  In output;
  In log_sum_exp;
  In output_gradient;
  Out query_gradient;
  Out key_gradient;
  Out value_gradient;
  AttentionProblem problem;
  Out workspace;
  int64_t WorkspaceBytes(const DeviceTraits& device) const;
  double Flops() const { return 5 * problem.ProductFlops(); }  // It computes the scores again.
  TESSERA_KERNEL(AttentionBackward, query, key, value, output, log_sum_exp, output_gradient,
                 query_gradient, key_gradient, value_gradient, workspace);
};

}  // namespace tessera::kernels
