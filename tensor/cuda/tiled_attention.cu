// A tile of queries is multiplied with all its visible keys in one batched GEMM, so masked tiles
// are never computed and a row's softmax needs no rescaling. tiled_attention_plan.h has the layout.
#include "tessera/tensor/cuda/attention_call.h"
#include "tessera/tensor/cuda/attention_heads.cuh"
#include "tessera/tensor/cuda/attention_softmax.cuh"
#include "tessera/tensor/cuda/tiled_attention_plan.h"

namespace tessera::cuda {
namespace {

using kernels::AttentionProblem;

// The units that are in the workspace at one time, with their queries, keys and values packed.
template <typename T>
class Round {
 public:
  Round(const AttentionCall& call, const KernelContext& context, const TiledAttentionPlan& plan,
        int64_t first_unit)
      : context_(context),
        p_(call.problem),
        plan_(plan),
        workspace_(call.workspace),
        first_unit_(first_unit),
        units_(std::min(plan.round_units, plan.units - first_unit)) {
    Pack(QueryMap(call.query_stride), call.query, plan.queries);
    Pack(KeyMap(call.key_stride), call.key, plan.keys);
    Pack(KeyMap(call.value_stride), call.value, plan.values);
  }

  HeadMap QueryMap(int64_t stride) const {
    return {first_unit_, units_,     p_.key_value_heads, p_.length,
            p_.length,   p_.group(), p_.head_dim,        stride};
  }
  HeadMap KeyMap(int64_t stride) const {
    return {first_unit_,         units_, p_.key_value_heads, p_.key_length,
            plan_.padded_length, 1,      p_.head_dim,        stride};
  }

  void Pack(const HeadMap& map, const void* operand, const Region& packed) const {
    PackHeads(context_, map, static_cast<const T*>(operand), packed.Within<T>(workspace_));
  }
  template <typename From = T>
  void Unpack(const HeadMap& map, const Region& packed, void* operand) const {
    UnpackHeads(context_, map, packed.Within<From>(workspace_), static_cast<T*>(operand));
  }

  // Calls `body(tile)` from the last tile to the first.
  template <typename Body>
  void ForTiles(Body body) const {
    constexpr int64_t kMultiple = TiledAttentionPlan::kKeyMultiple;
    for (int64_t end = p_.length; end > 0;) {
      const int64_t first = (end - 1) / plan_.tile_length * plan_.tile_length;
      const kernels::KeyRange keys = p_.KeysOf(first, end - first);
      const int64_t first_key = keys.begin / kMultiple * kMultiple;
      body(ScoreTile{first_unit_, units_, first, end - first, first_key,
                     RoundUp(keys.end, kMultiple) - first_key});
      end = first;
    }
  }

  // Whether the tile that comes first sees all keys, and so can overwrite their gradients.
  bool StartsWithAllKeys() const { return p_.KeysOf(p_.length - 1).begin == 0; }

  // A tile's part of a region that is shaped like the queries, the keys or the scores.
  GemmOutput Queries(const Region& region, const ScoreTile& tile) const {
    const int64_t position_elements = p_.group() * p_.head_dim;
    return {region.Within<T>(workspace_) + tile.first_position * position_elements, DTypeOf<T>(),
            p_.head_dim, p_.length * position_elements};
  }
  GemmOutput Keys(const Region& region, const ScoreTile& tile, DType dtype = DTypeOf<T>()) const {
    return {region.Within<std::byte>(workspace_) + tile.first_key * p_.head_dim * SizeOf(dtype),
            dtype, p_.head_dim, plan_.padded_length * p_.head_dim};
  }
  GemmOutput Pairs(const Region& region, const ScoreTile& tile, DType dtype = DTypeOf<T>()) const {
    return {region.Within(workspace_), dtype, tile.keys, Rows(tile) * tile.keys};
  }

  // pairs = queries * keys', in fp32.
  void Match(const ScoreTile& tile, const Region& queries, const Region& keys,
             const Region& pairs) const {
    BlasOf(context_).Multiply({.m = Rows(tile), .n = tile.keys, .k = p_.head_dim, .batch = units_},
                              Queries(queries, tile).Plain(), Keys(keys, tile).Transposed(),
                              Pairs(pairs, tile, kFloat32));
  }
  // queries = scale * pairs * keys.
  void SumOverKeys(const ScoreTile& tile, const Region& pairs, const Region& keys,
                   const Region& queries, float scale = 1) const {
    BlasOf(context_).Multiply(
        {.m = Rows(tile), .n = p_.head_dim, .k = tile.keys, .batch = units_, .scale = scale},
        Pairs(pairs, tile).Plain(), Keys(keys, tile).Plain(), Queries(queries, tile));
  }
  // keys += scale * pairs' * queries, in fp32.
  void SumOverQueries(const ScoreTile& tile, const Region& pairs, const Region& queries,
                      const Region& keys, float scale = 1) const {
    const bool accumulate =
        tile.first_position + tile.positions < p_.length || !StartsWithAllKeys();
    BlasOf(context_).Multiply({tile.keys, p_.head_dim, Rows(tile), units_, accumulate, scale},
                              Pairs(pairs, tile).Transposed(), Queries(queries, tile).Plain(),
                              Keys(keys, tile, kFloat32));
  }

  Grid GridOf(const ScoreTile& tile) const {
    return GridOfRows<kScoreLanes>(units_ * Rows(tile), tile.keys);
  }

 private:
  int64_t Rows(const ScoreTile& tile) const { return tile.positions * p_.group(); }

  const KernelContext& context_;
  const AttentionProblem& p_;
  const TiledAttentionPlan& plan_;
  void* workspace_;
  int64_t first_unit_;
  int64_t units_;
};

// In forward and backward, a tile's result overwrites its packed queries, which are no longer
// needed.
template <typename T>
void RunForward(const AttentionCall& call, const KernelContext& context,
                const TiledAttentionPlan& plan, const Round<T>& round) {
  round.ForTiles([&](const ScoreTile& tile) {
    round.Match(tile, plan.queries, plan.keys, plan.scores);
    LaunchKernel(context, SoftmaxForwardKernel<T>, round.GridOf(tile), call.problem, tile,
                 call.document_starts, plan.scores.Within<float>(call.workspace),
                 plan.probabilities.Within<T>(call.workspace), call.log_sum_exp);
    round.SumOverKeys(tile, plan.probabilities, plan.values, plan.queries, KeptScale(call.problem));
  });
  round.Unpack(round.QueryMap(call.output_stride()), plan.queries, call.output);
}

template <typename T>
void RunBackward(const AttentionCall& call, const KernelContext& context,
                 const TiledAttentionPlan& plan, const Round<T>& round) {
  const AttentionProblem& p = call.problem;
  const SoftmaxBackwardArguments<T> arguments{
      .scores = plan.scores.Within<float>(call.workspace),
      .probability_gradients = plan.probability_gradients.Within<float>(call.workspace),
      .log_sum_exp = call.log_sum_exp,
      .output = static_cast<const T*>(call.output),
      .output_gradient = static_cast<const T*>(call.output_gradient),
      .probabilities = plan.probabilities.Within<T>(call.workspace),
      .score_gradients = plan.score_gradients.Within<T>(call.workspace)};
  round.Pack(round.QueryMap(call.output_stride()), call.output_gradient, plan.output_gradients);
  if (!round.StartsWithAllKeys()) {
    for (const Region& sums : {plan.key_gradients, plan.value_gradients}) {
      Check(cudaMemsetAsync(sums.Within(call.workspace), 0, sums.bytes, StreamOf(context)),
            "queue a fill");
    }
  }
  round.ForTiles([&](const ScoreTile& tile) {
    round.Match(tile, plan.queries, plan.keys, plan.scores);
    round.Match(tile, plan.output_gradients, plan.values, plan.probability_gradients);
    LaunchKernel(context, SoftmaxBackwardKernel<T>, round.GridOf(tile), p, tile,
                 call.document_starts, arguments);
    round.SumOverQueries(tile, plan.probabilities, plan.output_gradients, plan.value_gradients,
                         KeptScale(p));
    round.SumOverQueries(tile, plan.score_gradients, plan.queries, plan.key_gradients);
    round.SumOverKeys(tile, plan.score_gradients, plan.keys, plan.queries);
  });
  round.Unpack(round.QueryMap(call.query_stride), plan.queries, call.query_gradient);
  round.template Unpack<float>(round.KeyMap(call.key_stride), plan.key_gradients,
                               call.key_gradient);
  round.template Unpack<float>(round.KeyMap(call.value_stride), plan.value_gradients,
                               call.value_gradient);
}

}  // namespace

void RunTiledAttention(const KernelContext& context, const AttentionCall& call) {
  const TiledAttentionPlan plan(call.problem, call.dtype, call.backward);
  BlasOf(context).UseWorkspace(plan.blas.Within(call.workspace), plan.blas.bytes);
  WithFloatType(call.dtype, [&]<typename T>(T) {
    for (int64_t first = 0; first < plan.units; first += plan.round_units) {
      const Round<T> round(call, context, plan, first);
      (call.backward ? RunBackward<T> : RunForward<T>)(call, context, plan, round);
    }
  });
}

}  // namespace tessera::cuda
