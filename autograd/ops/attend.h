// The op behind every attention that does not materialize its score matrix.
#pragma once

#include <optional>

#include "tessera/autograd/variable.h"
#include "tessera/tensor/kernels/attention.h"

namespace tessera::ops {

// The caller has checked the shapes. Without `key` and `value`, `query` has the heads of all three.
Variable Attend(const kernels::AttentionProblem& p, const Variable& query, const Variable& key = {},
                const Variable& value = {});

// Causal, with query, key and value concatenated in `qkv`, which is [batch, length, width].
Variable AttendToSelf(const Variable& qkv, int64_t heads, int64_t key_value_heads,
                      std::optional<float> scale, float dropout);

}  // namespace tessera::ops
