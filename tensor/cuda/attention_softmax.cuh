// The softmax between attention's GEMMs, and its backward. Each block handles one row of a tile's
// scores.
#pragma once

#include "tessera/tensor/cuda/block_reduce.cuh"
#include "tessera/tensor/cuda/held_row.cuh"
#include "tessera/tensor/kernels/attention.h"

namespace tessera::cuda {

inline constexpr int kScoreLanes = kLanes<float>;
using Scores = Vector<kScoreLanes>;
using ScoresAt = At<kScoreLanes>;

// A range of query positions in a range of units, and the keys that they can see, padded. Its score
// matrices are [units, positions, group, keys].
struct ScoreTile {
  int64_t first_unit, units;
  int64_t first_position, positions;
  int64_t first_key, keys;
};

// Dropout's scale for kept probabilities. It is applied in the GEMMs that follow, not to the stored
// probabilities: rounded to bf16 with a probability near 1, it would bias the whole row.
__host__ __device__ inline float KeptScale(const kernels::AttentionProblem& p) {
  return 1 / (1 - p.dropout.probability);
}

// The query of this block's row.
class Query {
 public:
  __device__ Query(const kernels::AttentionProblem& p, const ScoreTile& tile,
                   const int32_t* document_starts)
      : p_(p), first_key_(tile.first_key) {
    const int64_t group = p.group();
    const int64_t unit = tile.first_unit + blockIdx.x / group / tile.positions;
    sample_ = unit / p.key_value_heads;
    head_ = unit % p.key_value_heads * group + blockIdx.x % group;
    position_ = tile.first_position + blockIdx.x / group % tile.positions;
    const kernels::KeyRange seen = VisibleKeys(p, document_starts, sample_, position_);
    begin_ = static_cast<int>(seen.begin - first_key_);
    end_ = static_cast<int>(seen.end - first_key_);
    if (p.dropout.probability != 0) key_ = p.DropoutKey(sample_, head_, position_);
  }

  __device__ int64_t StatisticIndex() const {
    return (sample_ * p_.heads + head_) * p_.length + position_;
  }
  __device__ int64_t OutputOffset() const {
    return ((sample_ * p_.length + position_) * p_.heads + head_) * p_.head_dim;
  }

  // Scaled and capped, and -infinity for the keys that the query does not see.
  __device__ Scores Masked(ScoresAt at, const Scores& raw) const {
    Scores scores = raw * p_.scale;
    if (p_.softcap > 0) {
      for (float& score : scores.lanes) score = p_.softcap * tanhf(__fdividef(score, p_.softcap));
    }
    const int first = static_cast<int>(at.index);
    return Scores::From(
        [&](int i) { return first + i >= begin_ && first + i < end_ ? scores[i] : -INFINITY; });
  }

  // The derivative of `Masked`, from its result.
  __device__ Scores Slope(const Scores& masked) const {
    if (p_.softcap == 0) return p_.scale;
    const Scores tanh = masked * (1 / p_.softcap);
    return Scores::From([&](int i) { return fmaxf(1 - tanh[i] * tanh[i], 0) * p_.scale; });
  }

  // 1 where dropout keeps a probability, and 0 elsewhere.
  __device__ Scores Kept(ScoresAt at) const {
    if (p_.dropout.probability == 0) return 1;
    return at.FromIndex(
        [&](int64_t i) { return p_.dropout.Factor(key_, first_key_ + i) == 0 ? 0.0F : 1.0F; });
  }

 private:
  const kernels::AttentionProblem& p_;
  int64_t first_key_, sample_, head_, position_;
  int begin_, end_;  // Of the keys that it sees, from `first_key_`.
  uint64_t key_ = 0;
};

template <typename T>
__global__ void __launch_bounds__(kMostRowThreads, 1)
    SoftmaxForwardKernel(kernels::AttentionProblem p, ScoreTile tile,
                         const int32_t* document_starts, const float* scores, T* probabilities,
                         float* log_sum_exp) {
  const Query query(p, tile, document_starts);
  const int64_t start = blockIdx.x * tile.keys;
  const auto row = HoldRow<kScoreLanes>(
      tile.keys, [&](ScoresAt at) { return query.Masked(at, at.Load(scores + start)); });

  float largest = -INFINITY;
  row.ForEach([&](ScoresAt, const Scores& x) { largest = fmaxf(largest, x.Max()); });
  largest = BlockMax(largest);
  const float sum = BlockSum(row.Sum([&](const Scores& x) { return Exp(x - largest); }));
  if (threadIdx.x == 0) log_sum_exp[query.StatisticIndex()] = largest + logf(sum);

  const float inverse = 1 / sum;
  row.ForEach([&](ScoresAt at, const Scores& x) {
    at.Store(Exp(x - largest) * inverse * query.Kept(at), probabilities + start);
  });
}

template <typename T>
struct SoftmaxBackwardArguments {
  const float *scores, *probability_gradients, *log_sum_exp;
  const T *output, *output_gradient;  // Not packed.
  T *probabilities, *score_gradients;
};

template <typename T>
__global__ void __launch_bounds__(kMostRowThreads, 2)
    SoftmaxBackwardKernel(kernels::AttentionProblem p, ScoreTile tile,
                          const int32_t* document_starts, SoftmaxBackwardArguments<T> k) {
  const Query query(p, tile, document_starts);
  const Team team = Team::OfBlock();

  // The mean of the probabilities' gradients, weighted by them, equals the much shorter sum
  // dot(output, output_gradient).
  float expected = 0;
  team.ForEach(p.head_dim, [&](int64_t i) {
    const At<1> at{query.OutputOffset() + i};
    expected += (at.Load(k.output) * at.Load(k.output_gradient)).Sum();
  });
  expected = BlockSum(expected);

  const float kept_scale = KeptScale(p);
  const float log_sum_exp = k.log_sum_exp[query.StatisticIndex()];
  const int64_t start = blockIdx.x * tile.keys;
  team.ForEach(tile.keys / kScoreLanes, [&](int64_t i) {
    const ScoresAt at{i * kScoreLanes};
    const Scores raw = at.Load(k.scores + start);
    const Scores incoming = at.Load(k.probability_gradients + start);
    const Scores scores = query.Masked(at, raw);
    const Scores probabilities = Exp(scores - log_sum_exp);
    const Scores kept = query.Kept(at);
    at.Store(probabilities * kept, k.probabilities + start);
    at.Store(probabilities * (incoming * kept * kept_scale - expected) * query.Slope(scores),
             k.score_gradients + start);
  });
}

}  // namespace tessera::cuda
