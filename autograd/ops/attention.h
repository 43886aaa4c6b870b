#pragma once

#include <optional>

#include "tessera/autograd/variable.h"

namespace tessera::ops {

struct AttentionOptions {
  int64_t head_dim = 0;
  std::optional<float> scale;  // Of the scores; 1 / sqrt(head_dim) if unset.
  float dropout = 0;           // On the probabilities, as `Dropout`.
  int64_t window = 0;          // A query sees only this many keys, its own included; all if 0.
  float softcap = 0;           // If positive, a scaled score s becomes softcap * tanh(s / softcap).
  // For packed documents: int32 [batch, length], the id of each token's document. A new document
  // starts wherever the id changes, and a query sees only the keys of its own.
  Tensor documents;
};

// All are [batch, length, heads * head_dim]. Key and value may have fewer heads than the query.
Variable CausalAttention(const Variable& query, const Variable& key, const Variable& value,
                         const AttentionOptions& options);

// The same, for query, key and value of equal width concatenated in one tensor.
Variable CausalAttention(const Variable& packed, const AttentionOptions& options);

struct DotProductOptions {
  // Broadcasts to [..., queries, keys]. A float is added to the scores; in other dtypes, zero masks
  // out a key.
  Variable mask;
  bool causal = false;
  std::optional<double> scale;  // 1 / sqrt(head_dim) if unset.
  float dropout = 0;
};

// As PyTorch's, on [..., heads, length, head_dim]; the leading dimensions broadcast. It
// materializes the score matrix only with a mask, dropout or a scale that is not positive; if the
// values differ from the query in size or dtype, or the query is broadcast; or if causal with fewer
// keys than queries.
Variable ScaledDotProductAttention(const Variable& query, const Variable& key,
                                   const Variable& value, const DotProductOptions& options = {});

}  // namespace tessera::ops
