#include "tessera/tensor/cuda/fused_attention_check.h"

#include <cmath>

#include "tessera/tensor/cuda/self_check.h"
#include "tessera/tensor/cuda/tiled_attention_plan.h"
#include "tessera/tensor/status.h"

namespace tessera::cuda {
namespace {

// More than one of cuDNN's tiles, and not a whole number of them.
constexpr int64_t kSmallLength = 152;
// Near the size of the small call's scores, so that a missing cap or slope shows.
constexpr float kSmallSoftcap = 2;

// Documents whose length differs by sample. In a small call, the last starts past cuDNN's first
// tile, so that some queries see nothing in that.
std::vector<int32_t> SampleDocumentStarts(const kernels::AttentionProblem& p) {
  std::vector<int32_t> starts(p.batch * p.length);
  for (int64_t i = 0; i < std::ssize(starts); ++i) {
    const int64_t size = i / p.length % 2 == 0 ? 67 : 27;
    starts[i] = static_cast<int32_t>((p.KeysOf(i % p.length).end - 1) / size * size);
  }
  return starts;
}

// The outputs of one implementation, tiled or fused. Both start with the same values, so a stray
// write shows too.
struct AttentionResults {
  AttentionResults(const KernelContext& context, const AttentionCall& call)
      : output(context, Queries(call) * call.output_stride(), kBFloat16, 1),
        log_sum_exp(context, Queries(call) * call.problem.heads, kFloat32, 2),
        query_gradient(context, Queries(call) * call.query_stride, kBFloat16, 3),
        key_gradient(context, Keys(call) * call.key_stride, kBFloat16, 4),
        value_gradient(context, Keys(call) * call.value_stride, kBFloat16, 5) {}

  static int64_t Queries(const AttentionCall& call) {
    return call.problem.batch * call.problem.length;
  }
  static int64_t Keys(const AttentionCall& call) {
    return call.problem.batch * call.problem.key_length;
  }

  AttentionCall Forward(AttentionCall call) const {
    call.backward = false;
    call.output = output.data();
    call.log_sum_exp = static_cast<float*>(log_sum_exp.data());
    return call;
  }
  AttentionCall Backward(AttentionCall call) const {
    call.backward = true;
    call.query_gradient = query_gradient.data();
    call.key_gradient = key_gradient.data();
    call.value_gradient = value_gradient.data();
    return call;
  }

  CheckArray output, log_sum_exp, query_gradient, key_gradient, value_gradient;
};

}  // namespace

AttentionCall SmallCallLike(const AttentionCall& call) {
  const kernels::AttentionProblem& p = call.problem;
  const int64_t heads = p.group() > 1 ? 4 : 2;
  return {.problem = {.batch = 2,
                      .length = kSmallLength,
                      .key_length = kSmallLength + (p.key_length == p.length ? 0 : 40),
                      .heads = heads,
                      .key_value_heads = 2,
                      .head_dim = p.head_dim,
                      .scale = 4 / std::sqrt(static_cast<float>(p.head_dim)),
                      .causal = p.causal,
                      .window = p.window > 0 && p.window < p.key_length ? 50 : 0,
                      .softcap = p.softcap > 0 ? kSmallSoftcap : 0},
          .backward = call.backward,
          .deterministic = call.deterministic,
          .has_documents = call.has_documents,
          .query_stride = (heads + 1) * p.head_dim,
          .key_stride = 3 * p.head_dim,
          .value_stride = 3 * p.head_dim};
}

FusedAttentionPlan SmallPlan(const AttentionCall& small, bool splits_groups) {
  constexpr int64_t kHeadScores = 256 * 256;
  return {small, splits_groups ? kHeadScores / 2 : kHeadScores * small.problem.heads};
}

absl::Status CompareWithTiled(const KernelContext& context, AttentionCall small,
                              int64_t workspace_bytes,
                              absl::FunctionRef<void(const AttentionCall&)> run_fused) {
  const int64_t queries = AttentionResults::Queries(small);
  const int64_t keys = AttentionResults::Keys(small);
  const CheckArray query(context, queries * small.query_stride, kBFloat16, 6);
  const CheckArray key(context, keys * small.key_stride, kBFloat16, 7);
  const CheckArray value(context, keys * small.value_stride, kBFloat16, 8);
  const CheckArray incoming(context, queries * small.output_stride(), kBFloat16, 9);
  const TiledAttentionPlan tiled_plan(small.problem, kBFloat16, /*backward=*/true);
  const CheckArray workspace(context, std::max(workspace_bytes, tiled_plan.bytes()));
  const CheckArray document_starts(context, SampleDocumentStarts(small.problem));
  if (small.has_documents) small.document_starts = static_cast<int32_t*>(document_starts.data());
  small.query = query.data();
  small.key = key.data();
  small.value = value.data();
  small.workspace = workspace.data();

  const AttentionResults tiled(context, small);
  const AttentionResults fused(context, small);
  AttentionCall after_forward = tiled.Forward(small);
  RunTiledAttention(context, after_forward);
  if (!small.backward) {
    run_fused(fused.Forward(small));
    TESSERA_RETURN_IF_ERROR(fused.output.Compare(tiled.output, "output"));
    return fused.log_sum_exp.Compare(tiled.log_sum_exp, "log-sum-exp");
  }
  after_forward.output_gradient = incoming.data();
  RunTiledAttention(context, tiled.Backward(after_forward));
  run_fused(fused.Backward(after_forward));
  TESSERA_RETURN_IF_ERROR(fused.query_gradient.Compare(tiled.query_gradient, "query gradient"));
  TESSERA_RETURN_IF_ERROR(fused.key_gradient.Compare(tiled.key_gradient, "key gradient"));
  return fused.value_gradient.Compare(tiled.value_gradient, "value gradient");
}

}  // namespace tessera::cuda
