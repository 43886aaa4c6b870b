#include "tessera/tensor/cuda/fused_attention_rounds.h"
#include "tessera/tensor/cuda/sweep.cuh"

namespace tessera::cuda {
namespace {

// cuDNN has written one round's share of a head's gradient to the rows `written` of `gradient`.
// This adds it to `sums`, and in the last round writes the total back to `gradient`.
__global__ void AddRoundKernel(RowSweep<kLanes<BFloat16>> sweep, BFloat16* gradient, int64_t stride,
                               kernels::KeyRange written, float* sums, bool first, bool last) {
  sweep.ForEach([&](int64_t key, auto at) {
    const bool has_share = key >= written.begin && key < written.end;
    if (!has_share && !first && !last) return;
    auto sum = first ? at.Zeros() : at.Load(sums + key * sweep.columns());
    if (has_share) sum += at.Load(gradient + key * stride);
    if (last) {
      at.Store(sum, gradient + key * stride);
    } else {
      at.Store(sum, sums + key * sweep.columns());
    }
  });
}

// For each key of a round, finds the first of its queries that sees only later keys. Whatever
// `document_starts` holds, that is past the key's own query.
__global__ void QueryEndsKernel(kernels::AttentionProblem p, FusedRound round, int64_t stride,
                                const int32_t* document_starts, int32_t* query_ends) {
  Team::OfGrid().ForEach(round.graph.batch * stride, [&](int64_t i) {
    const int64_t sample = round.first_sample + i / stride;
    const int64_t key = round.first_key + i % stride;
    int64_t low = 0;
    for (int64_t high = round.graph.queries; low < high;) {
      const int64_t middle = (low + high) / 2;
      if (VisibleKeys(p, document_starts, sample, round.first_query + middle).begin > key) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    query_ends[i] = static_cast<int32_t>(low);
  });
}

// Null stays null.
template <typename Void>
auto* Advance(Void* address, int64_t elements) {
  using Element = std::conditional_t<std::is_const_v<Void>, const BFloat16, BFloat16>;
  return address == nullptr ? nullptr : static_cast<Element*>(address) + elements;
}

AttentionPointers PointersOf(const AttentionCall& call, const FusedRound& round) {
  const kernels::AttentionProblem& p = call.problem;
  const auto of_queries = [&](auto* address, int64_t stride) {
    return Advance(address, (round.first_sample * p.length + round.first_query) * stride +
                                round.first_head * p.head_dim);
  };
  const auto of_keys = [&](auto* address, int64_t stride) {
    return Advance(address, (round.first_sample * p.key_length + round.first_key) * stride +
                                round.first_head / p.group() * p.head_dim);
  };
  return {.query = of_queries(call.query, call.query_stride),
          .key = of_keys(call.key, call.key_stride),
          .value = of_keys(call.value, call.value_stride),
          .output = of_queries(call.output, call.output_stride()),
          .log_sum_exp = call.log_sum_exp +
                         (round.first_sample * p.heads + round.first_head) * p.length +
                         round.first_query,
          .output_gradient = of_queries(call.output_gradient, call.output_stride()),
          .query_gradient = of_queries(call.query_gradient, call.query_stride),
          .key_gradient = of_keys(call.key_gradient, call.key_stride),
          .value_gradient = of_keys(call.value_gradient, call.value_stride)};
}

void AddRound(const KernelContext& context, const AttentionCall& call,
              const FusedAttentionPlan& plan, FusedRound round) {
  const kernels::AttentionProblem& p = call.problem;
  const AttentionGraph& graph = round.graph;
  const bool first = round.first_head % p.group() == 0 && round.first_query == 0;
  const bool last = (round.first_head + graph.heads) % p.group() == 0 &&
                    round.first_query + graph.queries == p.length;
  const kernels::KeyRange written{round.first_key, round.first_key + graph.keys};
  round.first_key = 0;
  const AttentionPointers head = PointersOf(call, round);
  const auto add = [&](void* gradient, int64_t stride, const Region& sums) {
    LaunchSweep(context, AddRoundKernel, {p.key_length, p.head_dim, /*aligned=*/true},
                static_cast<BFloat16*>(gradient), stride, written,
                sums.Within<float>(call.workspace), first, last);
  };
  add(head.key_gradient, call.key_stride, plan.key_sums);
  add(head.value_gradient, call.value_stride, plan.value_sums);
}

}  // namespace

void RunRounds(const KernelContext& context, const AttentionCall& call,
               const FusedAttentionPlan& plan,
               absl::FunctionRef<void(const AttentionGraph&, const AttentionPointers&)> run) {
  for (const FusedRound& round : plan.rounds) {
    const AttentionGraph& graph = round.graph;
    AttentionPointers pointers = PointersOf(call, round);
    if (graph.has_documents) {
      const int64_t stride = graph.query_ends_stride();
      auto* query_ends = plan.query_ends.Within<int32_t>(call.workspace);
      LaunchKernel(context, QueryEndsKernel, GridFor(graph.batch * stride), call.problem, round,
                   stride, call.document_starts, query_ends);
      pointers.query_ends = query_ends;
    }
    float* own = pointers.log_sum_exp;
    if (!AreAligned(own)) pointers.log_sum_exp = plan.log_sum_exp.Within<float>(call.workspace);
    const auto copy = [&](const float* from, float* to) {
      if (from == to) return;
      Check(cudaMemcpyAsync(to, from, graph.batch * graph.heads * graph.queries * sizeof(float),
                            cudaMemcpyDefault, StreamOf(context)),
            "queue a copy");
    };
    if (call.backward) copy(own, pointers.log_sum_exp);
    run(graph, pointers);
    if (!call.backward) copy(pointers.log_sum_exp, own);
    if (plan.splits_groups) AddRound(context, call, plan, round);
  }
}

}  // namespace tessera::cuda
