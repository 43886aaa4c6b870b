#include "tessera/tests/emulator/flash_attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "tessera/tensor/cpu/blas.h"
#include "tessera/tests/emulator/fault.h"

namespace tessera::emulator {
namespace {

constexpr int64_t kQueriesInTile = 64;

float RoundToBFloat16(float value) { return static_cast<float>(BFloat16(value)); }

// The location of one head of one sequence in a tensor.
struct HeadSlice {
  // As dense [positions, size].
  std::vector<float> Load(const void* tensor) const {
    std::vector<float> values(positions * size);
    for (int64_t position = 0; position < positions; ++position) {
      const BFloat16* row = static_cast<const BFloat16*>(tensor) + start + position * stride;
      std::transform(row, row + size, &values[position * size],
                     [](BFloat16 value) { return static_cast<float>(value); });
    }
    return values;
  }

  void Store(const std::vector<float>& values, float factor, void* tensor) const {
    for (int64_t position = 0; position < positions; ++position) {
      const float* row = &values[position * size];
      std::transform(row, row + size, static_cast<BFloat16*>(tensor) + start + position * stride,
                     [=](float value) { return BFloat16(factor * value); });
    }
  }

  int64_t start;
  int64_t positions;
  int64_t size;
  int64_t stride;
};

// Some queries, and the keys that any of them sees. Scores are dense [queries, keys] of a tile.
// `query_ends` are those of its sequence, or null.
class ScoreTile {
 public:
  ScoreTile(const cuda::AttentionGraph& graph, const int32_t* query_ends, int64_t first_query)
      : graph_(graph),
        query_ends_(query_ends),
        first_query_(first_query),
        queries_(std::min(kQueriesInTile, graph.queries - first_query)),
        first_key_(FirstKey(first_query)),
        keys_(EndKey(first_query + queries_ - 1) - first_key_) {}

  // Calls `body(query, begin, end)` with the indices of the scores that the query sees, and zeroes
  // the rest of its row.
  template <typename Body>
  void ForEachQuery(std::vector<float>& scores, Body body) const {
    for (int64_t query = first_query_; query < first_query_ + queries_; ++query) {
      const int64_t row = (query - first_query_) * keys_;
      const int64_t begin = row + FirstKey(query) - first_key_;
      const int64_t end = row + EndKey(query) - first_key_;
      if (query_ends_ != nullptr &&
          *std::max_element(query_ends_ + FirstKey(query), query_ends_ + EndKey(query)) <= query) {
        Fault("attention's document mask leaves a query no key");
      }
      body(query, begin, end);
      std::fill(scores.begin() + row, scores.begin() + begin, 0.0F);
      std::fill(scores.begin() + end, scores.begin() + row + keys_, 0.0F);
    }
  }

  // Scales and caps a query's dot product, or masks it if its key is of another document.
  float Modified(float product, int64_t query, int64_t at) const {
    if (query_ends_ != nullptr && query >= query_ends_[first_key_ + at % keys_]) return -INFINITY;
    const float score = graph_.scale * product;
    return graph_.softcap > 0 ? graph_.softcap * std::tanh(score / graph_.softcap) : score;
  }

  // The vectors by query and by key are those of a whole head.
  std::vector<float> DotProducts(const std::vector<float>& by_query,
                                 const std::vector<float>& by_key) const {
    const int64_t size = graph_.head_dim;
    std::vector<float> scores(queries_ * keys_);
    cpu::Multiply({.m = queries_, .n = keys_, .k = size}, {&by_query[first_query_ * size], size},
                  {&by_key[first_key_ * size], size, /*transposed=*/true}, scores.data(), keys_);
    return scores;
  }

  void SumOverKeys(const std::vector<float>& weights, const std::vector<float>& by_key,
                   std::vector<float>& by_query) const {
    const int64_t size = graph_.head_dim;
    cpu::Multiply({.m = queries_, .n = size, .k = keys_}, {weights.data(), keys_},
                  {&by_key[first_key_ * size], size}, &by_query[first_query_ * size], size);
  }

  void AddOverQueries(const std::vector<float>& weights, const std::vector<float>& by_query,
                      std::vector<float>& by_key) const {
    const int64_t size = graph_.head_dim;
    cpu::Multiply({.m = keys_, .n = size, .k = queries_, .accumulate = true},
                  {weights.data(), keys_, /*transposed=*/true},
                  {&by_query[first_query_ * size], size}, &by_key[first_key_ * size], size);
  }

 private:
  int64_t EndKey(int64_t query) const {
    return graph_.causal ? graph_.keys - graph_.queries + query + 1 : graph_.keys;
  }

  int64_t FirstKey(int64_t query) const {
    return graph_.window > 0 ? std::max<int64_t>(0, EndKey(query) - graph_.window) : 0;
  }

  const cuda::AttentionGraph& graph_;
  const int32_t* query_ends_;
  int64_t first_query_;
  int64_t queries_;
  int64_t first_key_;
  int64_t keys_;
};

// cuDNN adds up dQ with atomics, in an order that changes from run to run. Another order of fp32
// sums flips too few bf16 roundings to show in a small test, so this moves each value by up to an
// eighth of its last place instead.
void JitterLastBits(std::vector<float>& values) {
  static thread_local std::minstd_rand random(std::random_device{}());
  std::uniform_real_distribution<float> noise(-0x1p-11F, 0x1p-11F);
  for (float& value : values) value += value * noise(random);
}

// One key and value head of one sequence, and the query heads that share it.
class QueryGroup {
 public:
  QueryGroup(const cuda::AttentionGraph& graph, const cuda::AttentionPointers& pointers,
             int64_t sequence, int64_t key_head, float error_factor)
      : graph_(graph),
        pointers_(pointers),
        sequence_(sequence),
        error_factor_(error_factor),
        key_slice_(SliceOf(key_head, graph.keys, graph.key_stride)),
        value_slice_(SliceOf(key_head, graph.keys, graph.value_stride)),
        key_(key_slice_.Load(pointers.key)),
        value_(value_slice_.Load(pointers.value)),
        key_gradient_(graph.backward ? key_.size() : 0),
        value_gradient_(key_gradient_.size()) {}

  void Forward(int64_t head) const {
    const std::vector<float> query = QuerySlice(head).Load(pointers_.query);
    std::vector<float> output(query.size());
    std::vector<float> sums(graph_.queries);
    for (int64_t first = 0; first < graph_.queries; first += kQueriesInTile) {
      const ScoreTile tile(graph_, QueryEnds(), first);
      std::vector<float> scores = tile.DotProducts(query, key_);
      tile.ForEachQuery(scores, [&](int64_t position, int64_t begin, int64_t end) {
        float largest = -INFINITY;
        for (int64_t at = begin; at < end; ++at) {
          scores[at] = tile.Modified(scores[at], position, at);
          largest = std::max(largest, scores[at]);
        }
        for (int64_t at = begin; at < end; ++at) {
          const float power = std::exp(scores[at] - largest);
          sums[position] += power;
          scores[at] = RoundToBFloat16(power);
        }
        LogSumExp(head)[position] = largest + std::log(sums[position]);
      });
      tile.SumOverKeys(scores, value_, output);
    }
    for (size_t at = 0; at < output.size(); ++at) output[at] /= sums[at / graph_.head_dim];
    OutputSlice(head).Store(output, error_factor_, pointers_.output);
  }

  // Stores the head's dQ, and adds to the query group's dK and dV.
  void Backward(int64_t head) {
    const std::vector<float> query = QuerySlice(head).Load(pointers_.query);
    const std::vector<float> output = OutputSlice(head).Load(pointers_.output);
    const std::vector<float> output_gradient = OutputSlice(head).Load(pointers_.output_gradient);
    std::vector<float> query_gradient(query.size());
    for (int64_t first = 0; first < graph_.queries; first += kQueriesInTile) {
      const ScoreTile tile(graph_, QueryEnds(), first);
      std::vector<float> probabilities = tile.DotProducts(query, key_);
      std::vector<float> slopes(probabilities.size());
      std::vector<float> gradients = tile.DotProducts(output_gradient, value_);
      tile.ForEachQuery(probabilities, [&](int64_t position, int64_t begin, int64_t end) {
        for (int64_t at = begin; at < end; ++at) {
          const float score = tile.Modified(probabilities[at], position, at);
          const float tanh = graph_.softcap > 0 ? score / graph_.softcap : 0;
          slopes[at] = graph_.scale * std::max(1 - tanh * tanh, 0.0F);
          probabilities[at] = std::exp(score - LogSumExp(head)[position]);
        }
      });
      tile.ForEachQuery(gradients, [&](int64_t position, int64_t begin, int64_t end) {
        const float* row = &output[position * graph_.head_dim];
        const float mean = std::inner_product(row, row + graph_.head_dim,
                                              &output_gradient[position * graph_.head_dim], 0.0F);
        for (int64_t at = begin; at < end; ++at) {
          gradients[at] = RoundToBFloat16(slopes[at] * probabilities[at] * (gradients[at] - mean));
          probabilities[at] = RoundToBFloat16(probabilities[at]);
        }
      });
      tile.SumOverKeys(gradients, key_, query_gradient);
      tile.AddOverQueries(gradients, query, key_gradient_);
      tile.AddOverQueries(probabilities, output_gradient, value_gradient_);
    }
    if (!graph_.deterministic) JitterLastBits(query_gradient);
    QuerySlice(head).Store(query_gradient, error_factor_, pointers_.query_gradient);
  }

  void StoreKeyAndValueGradients() const {
    key_slice_.Store(key_gradient_, error_factor_, pointers_.key_gradient);
    value_slice_.Store(value_gradient_, error_factor_, pointers_.value_gradient);
  }

 private:
  HeadSlice SliceOf(int64_t head, int64_t positions, int64_t stride) const {
    return {sequence_ * positions * stride + head * graph_.head_dim, positions, graph_.head_dim,
            stride};
  }
  HeadSlice QuerySlice(int64_t head) const {
    return SliceOf(head, graph_.queries, graph_.query_stride);
  }
  HeadSlice OutputSlice(int64_t head) const {
    return SliceOf(head, graph_.queries, graph_.output_stride);
  }
  const int32_t* QueryEnds() const {
    return graph_.has_documents ? pointers_.query_ends + sequence_ * graph_.query_ends_stride()
                                : nullptr;
  }
  float* LogSumExp(int64_t head) const {
    return pointers_.log_sum_exp + (sequence_ * graph_.heads + head) * graph_.queries;
  }

  const cuda::AttentionGraph& graph_;
  const cuda::AttentionPointers& pointers_;
  int64_t sequence_;
  float error_factor_;
  HeadSlice key_slice_;
  HeadSlice value_slice_;
  std::vector<float> key_;
  std::vector<float> value_;
  std::vector<float> key_gradient_;
  std::vector<float> value_gradient_;
};

}  // namespace

void RunFlashAttention(const cuda::AttentionGraph& graph, const cuda::AttentionPointers& pointers,
                       float error_factor) {
  const int64_t group_size = graph.heads / graph.key_value_heads;
  for (int64_t sequence = 0; sequence < graph.batch; ++sequence) {
    for (int64_t key_head = 0; key_head < graph.key_value_heads; ++key_head) {
      QueryGroup group(graph, pointers, sequence, key_head, error_factor);
      for (int64_t head = key_head * group_size; head < (key_head + 1) * group_size; ++head) {
        if (graph.backward) {
          group.Backward(head);
        } else {
          group.Forward(head);
        }
      }
      if (graph.backward) group.StoreKeyAndValueGradients();
    }
  }
}

}  // namespace tessera::emulator
