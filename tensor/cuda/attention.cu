// A tile of queries meets the keys up to its own last position in one batched product, so masked
// tiles are never computed and a row's softmax needs no rescaling. attention_plan.h has the layout.
#include "tessera/tensor/cuda/attention_heads.cuh"
#include "tessera/tensor/cuda/attention_plan.h"
#include "tessera/tensor/cuda/attention_softmax.cuh"
#include "tessera/tensor/kernels/attention.h"

namespace tessera::cuda {
namespace {

using kernels::AttentionProblem;

// The units that are in the workspace at one time, with their queries, keys and values packed.
template <typename T>
class Round {
 public:
  template <typename Kernel>
  Round(const Kernel& k, const KernelContext& context, const AttentionPlan& plan,
        int64_t first_unit)
      : context_(context),
        p_(k.problem),
        plan_(plan),
        workspace_(k.workspace),
        first_unit_(first_unit),
        units_(std::min(plan.round_units, plan.units - first_unit)) {
    Pack(QueryMap(k.query, p_.query_column), k.query, plan.queries);
    Pack(KeyMap(k.key, p_.key_column), k.key, plan.keys);
    Pack(KeyMap(k.value, p_.value_column), k.value, plan.values);
  }

  HeadMap QueryMap(const Operand& operand, int64_t column) const {
    return {first_unit_, units_,      p_.key_value_heads, p_.length, p_.length,
            p_.group(),  p_.head_dim, operand.columns(),  column};
  }
  HeadMap KeyMap(const Operand& operand, int64_t column) const {
    HeadMap map = QueryMap(operand, column);
    map.packed_length = plan_.padded_length;
    map.group = 1;
    return map;
  }

  void Pack(const HeadMap& map, const In& operand, const Region& packed) const {
    PackHeads(context_, map, operand.data<T>(), packed.Within<T>(workspace_));
  }
  template <typename From = T>
  void Unpack(const HeadMap& map, const Region& packed, const Out& operand) const {
    UnpackHeads(context_, map, packed.Within<From>(workspace_), operand.data<T>());
  }

  // Calls `body(tile)` from the last tile, which sees all keys, to the first.
  template <typename Body>
  void ForTiles(Body body) const {
    for (int64_t end = p_.length; end > 0;) {
      const int64_t first = (end - 1) / plan_.tile_length * plan_.tile_length;
      body(ScoreTile{first_unit_, units_, first, end - first,
                     RoundUp(end, AttentionPlan::kKeyMultiple)});
      end = first;
    }
  }

  // A tile's part of a region that is shaped like the queries, the keys or the scores.
  Result Queries(const Region& region, const ScoreTile& tile) const {
    const int64_t position_elements = p_.group() * p_.head_dim;
    return {region.Within<T>(workspace_) + tile.first_position * position_elements, DTypeOf<T>(),
            p_.head_dim, p_.length * position_elements};
  }
  Result Keys(const Region& region, DType dtype = DTypeOf<T>()) const {
    return {region.Within(workspace_), dtype, p_.head_dim, plan_.padded_length * p_.head_dim};
  }
  Result Pairs(const Region& region, const ScoreTile& tile, DType dtype = DTypeOf<T>()) const {
    return {region.Within(workspace_), dtype, tile.keys, Rows(tile) * tile.keys};
  }

  // pairs = queries * keys', in fp32.
  void Match(const ScoreTile& tile, const Region& queries, const Region& keys,
             const Region& pairs) const {
    BlasOf(context_).Multiply({.m = Rows(tile), .n = tile.keys, .k = p_.head_dim, .batch = units_},
                              Queries(queries, tile).Plain(), Keys(keys).Transposed(),
                              Pairs(pairs, tile, kFloat32));
  }
  // queries = scale * pairs * keys.
  void SumOverKeys(const ScoreTile& tile, const Region& pairs, const Region& keys,
                   const Region& queries, float scale = 1) const {
    BlasOf(context_).Multiply(
        {.m = Rows(tile), .n = p_.head_dim, .k = tile.keys, .batch = units_, .scale = scale},
        Pairs(pairs, tile).Plain(), Keys(keys).Plain(), Queries(queries, tile));
  }
  // keys += scale * pairs' * queries, in fp32. The tile that comes first overwrites all of them.
  void SumOverQueries(const ScoreTile& tile, const Region& pairs, const Region& queries,
                      const Region& keys, float scale = 1) const {
    const bool accumulate = tile.first_position + tile.positions < p_.length;
    BlasOf(context_).Multiply({tile.keys, p_.head_dim, Rows(tile), units_, accumulate, scale},
                              Pairs(pairs, tile).Transposed(), Queries(queries, tile).Plain(),
                              Keys(keys, kFloat32));
  }

  Grid GridOf(const ScoreTile& tile) const {
    return GridOfRows<kScoreLanes>(units_ * Rows(tile), tile.keys);
  }

 private:
  int64_t Rows(const ScoreTile& tile) const { return tile.positions * p_.group(); }

  const KernelContext& context_;
  const AttentionProblem& p_;
  const AttentionPlan& plan_;
  const Out& workspace_;
  int64_t first_unit_;
  int64_t units_;
};

// In both directions, a tile's result takes the place of its queries, which nothing needs again.
template <typename T>
void RunRound(const kernels::AttentionForward& k, const KernelContext& context,
              const AttentionPlan& plan, const Round<T>& round) {
  round.ForTiles([&](const ScoreTile& tile) {
    round.Match(tile, plan.queries, plan.keys, plan.scores);
    LaunchKernel(context, SoftmaxForwardKernel<T>, round.GridOf(tile), k.problem, tile,
                 plan.scores.Within<float>(k.workspace), plan.probabilities.Within<T>(k.workspace),
                 k.log_sum_exp.data<float>());
    round.SumOverKeys(tile, plan.probabilities, plan.values, plan.queries, KeptScale(k.problem));
  });
  round.Unpack(round.QueryMap(k.output, 0), plan.queries, k.output);
}

template <typename T>
void RunRound(const kernels::AttentionBackward& k, const KernelContext& context,
              const AttentionPlan& plan, const Round<T>& round) {
  const AttentionProblem& p = k.problem;
  const SoftmaxBackwardArguments<T> arguments{
      .scores = plan.scores.Within<float>(k.workspace),
      .probability_gradients = plan.probability_gradients.Within<float>(k.workspace),
      .log_sum_exp = k.log_sum_exp.data<float>(),
      .output = k.output.data<T>(),
      .output_gradient = k.output_gradient.data<T>(),
      .probabilities = plan.probabilities.Within<T>(k.workspace),
      .score_gradients = plan.score_gradients.Within<T>(k.workspace)};
  round.Pack(round.QueryMap(k.output_gradient, 0), k.output_gradient, plan.output_gradients);
  round.ForTiles([&](const ScoreTile& tile) {
    round.Match(tile, plan.queries, plan.keys, plan.scores);
    round.Match(tile, plan.output_gradients, plan.values, plan.probability_gradients);
    LaunchKernel(context, SoftmaxBackwardKernel<T>, round.GridOf(tile), p, tile, arguments);
    round.SumOverQueries(tile, plan.probabilities, plan.output_gradients, plan.value_gradients,
                         KeptScale(p));
    round.SumOverQueries(tile, plan.score_gradients, plan.queries, plan.key_gradients);
    round.SumOverKeys(tile, plan.score_gradients, plan.keys, plan.queries);
  });
  round.Unpack(round.QueryMap(k.query_gradient, p.query_column), plan.queries, k.query_gradient);
  round.template Unpack<float>(round.KeyMap(k.key_gradient, p.key_column), plan.key_gradients,
                               k.key_gradient);
  round.template Unpack<float>(round.KeyMap(k.value_gradient, p.value_column), plan.value_gradients,
                               k.value_gradient);
}

template <typename Kernel>
void RunRounds(const Kernel& k, const KernelContext& context, bool backward) {
  const AttentionPlan plan(k.problem, k.query.dtype(), backward);
  if (plan.units == 0) return;
  BlasOf(context).UseWorkspace(plan.blas.Within(k.workspace), plan.blas.bytes);
  WithFloatType(k.query.dtype(), [&]<typename T>(T) {
    for (int64_t first = 0; first < plan.units; first += plan.round_units) {
      RunRound(k, context, plan, Round<T>(k, context, plan, first));
    }
  });
}

}  // namespace
}  // namespace tessera::cuda

namespace tessera::kernels {

void AttentionForward::RunOnCuda(const KernelContext& context) const {
  cuda::RunRounds(*this, context, /*backward=*/false);
}

void AttentionBackward::RunOnCuda(const KernelContext& context) const {
  cuda::RunRounds(*this, context, /*backward=*/true);
}

}  // namespace tessera::kernels
