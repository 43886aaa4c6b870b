// The op behind every attention that does not materialize its score matrix.
#pragma once

#include "tessera/autograd/ops/attention.h"
#include "tessera/tensor/kernels/attention.h"

namespace tessera::ops {

struct AttentionTensors {
  Tensor query, key, value, document_starts, output, log_sum_exp;
};

struct AttentionGradients {
  Tensor output, query, key, value;
};

// The forward kernel, and the backward one.
void LaunchAttention(const kernels::AttentionProblem& p, const AttentionTensors& tensors);
void LaunchAttention(const kernels::AttentionProblem& p, const AttentionTensors& tensors,
                     const AttentionGradients& gradients);

// From `AttentionOptions::documents`, the position at which each token's document starts. Undefined
// if `ids` is. Under a `TokenSplit`, those of the gathered tokens.
Tensor DocumentStarts(const Tensor& ids);

// The caller has checked the shapes. Without `key` and `value`, `query` has the heads of all three.
Variable Attend(const kernels::AttentionProblem& p, const Variable& query, const Variable& key = {},
                const Variable& value = {}, const Tensor& document_starts = {});

// Causal, with query, key and value concatenated in `qkv`, which is [batch, length, width].
// Errors in `options` are reported under the name `op`.
Variable AttendToSelf(const char* op, const Variable& qkv, int64_t heads, int64_t key_value_heads,
                      const AttentionOptions& options);

}  // namespace tessera::ops
