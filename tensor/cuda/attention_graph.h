#pragma once

#include <compare>
#include <cstdint>

namespace tessera::cuda {

// One call of cuDNN's attention, in bf16. Query and output are [batch, queries, stride], key and
// value are [batch, keys, stride], and each has its heads side by side at the start of a row.
struct AttentionGraph {
  int64_t batch = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t heads = 0;
  int64_t key_value_heads = 0;  // Divides `heads`; neighbouring query heads share one.
  int64_t head_dim = 0;
  // In elements, from one position to the next.
  int64_t query_stride = 0;
  int64_t key_stride = 0;
  int64_t value_stride = 0;
  int64_t output_stride = 0;
  float scale = 1;
  bool causal = true;  // Aligned to the bottom right: the last query sees the last key.
  int64_t window = 0;  // If positive, a causal query sees only this many keys, its own included.
  bool backward = false;
  bool deterministic = false;  // Backward only; forward is always deterministic.
  float softcap = 0;           // If positive, a scaled score s becomes softcap * tanh(s / softcap).
  bool has_documents = false;  // Only the queries before its `query_ends` entry then see a key.

  // Whether the graph needs a score modifier, which then applies the causal mask and the window
  // too.
  bool modifies_scores() const { return softcap > 0 || has_documents; }

  // Whole tiles, which keeps each sample's entries aligned.
  int64_t query_ends_stride() const { return (keys + 127) / 128 * 128; }

  auto operator<=>(const AttentionGraph&) const = default;
};

}  // namespace tessera::cuda
