#include "tessera/tensor/cuda/fused_attention_plan.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace tessera::cuda {
namespace {

// cuDNN pads both lengths to at most this.
constexpr int64_t kCudnnTile = 128;
// cuDNN maps samples to a grid dimension, whose size is limited.
constexpr int64_t kMostRoundSamples = 1 << 15;
// This many heads fill a GPU however short they are. Backward needs memory for each, padded.
constexpr int64_t kMostBackwardHeads = 512;

int64_t PaddedScores(int64_t queries, int64_t keys) {
  return RoundUp(queries, kCudnnTile) * RoundUp(keys, kCudnnTile);
}

// The part size that splits `count` evenly into the fewest parts of at most `most`.
int64_t EvenPart(int64_t count, int64_t most) {
  return CeilDiv(count, CeilDiv(count, std::max<int64_t>(most, 1)));
}

struct RoundSize {
  int64_t samples;
  int64_t heads;
  int64_t query_parts = 1;
};

// The number of rounds for one head's deterministic backward. A window allows fewer and longer
// ones, in no more memory.
int64_t QueryParts(const kernels::AttentionProblem& p, int64_t most_scores) {
  const auto bytes = [&](int64_t queries, int64_t keys) {
    return CudnnWorkspaceBound({.batch = 1,
                                .queries = queries,
                                .keys = keys,
                                .heads = 1,
                                .key_value_heads = 1,
                                .head_dim = p.head_dim,
                                .backward = true,
                                .deterministic = true});
  };
  const int64_t most_tiles = std::max<int64_t>(most_scores / PaddedScores(1, p.key_length), 1);
  int64_t parts = CeilDiv(p.length, most_tiles * kCudnnTile);
  const int64_t most_bytes = bytes(CeilDiv(p.length, parts), p.key_length);
  for (; p.window > 0 && parts > 1; --parts) {
    const int64_t queries = CeilDiv(p.length, parts - 1);
    if (bytes(queries, p.MostKeysOf(queries)) > most_bytes) break;
  }
  return parts;
}

RoundSize SizeRounds(const AttentionCall& call, int64_t most_scores) {
  const kernels::AttentionProblem& p = call.problem;
  if (!call.backward) return {EvenPart(p.batch, kMostRoundSamples), p.heads};
  const int64_t heads =
      call.deterministic ? most_scores / PaddedScores(p.length, p.key_length) : INT64_MAX;
  if (heads >= p.heads) {
    return {EvenPart(p.batch, std::min(heads, kMostBackwardHeads) / p.heads), p.heads};
  }
  if (heads >= p.group()) return {1, EvenPart(p.key_value_heads, heads / p.group()) * p.group()};
  if (heads >= 1) return {1, EvenPart(p.group(), heads)};
  return {1, 1, QueryParts(p, most_scores)};
}

AttentionGraph WholeGraph(const AttentionCall& call) {
  const kernels::AttentionProblem& p = call.problem;
  return {.batch = p.batch,
          .queries = p.length,
          .keys = p.key_length,
          .heads = p.heads,
          .key_value_heads = p.key_value_heads,
          .head_dim = p.head_dim,
          .query_stride = call.query_stride,
          .key_stride = call.key_stride,
          .value_stride = call.value_stride,
          .output_stride = call.output_stride(),
          .scale = p.scale,
          .causal = p.causal,
          .window = p.causal && p.window < p.key_length ? p.window : 0,
          .backward = call.backward,
          .deterministic = call.deterministic,
          .softcap = p.softcap,
          .has_documents = call.has_documents};
}

}  // namespace

std::string WhyNotFused(const kernels::AttentionProblem& p, DType dtype) {
  if (dtype != kBFloat16) return absl::StrCat("cuDNN's kernels take bf16, not ", NameOf(dtype));
  if (p.head_dim % 8 != 0 || p.head_dim > 256) {
    return absl::StrCat("cuDNN takes heads of a multiple of 8 up to 256, not of ", p.head_dim);
  }
  if (p.dropout.probability != 0) return "cuDNN cannot draw Tessera's dropout masks";
  if (p.length == 1) return "there is only one query";
  if (!(p.scale > 0)) return "its scale is not positive";
  return "";
}

int64_t CudnnWorkspaceBound(const AttentionGraph& graph) {
  constexpr int64_t kFixedBytes = kMiB;
  if (!graph.backward) return kFixedBytes;
  // An A100 needs the most memory per query. Query heads that share a key and value head first get
  // separate key and value gradients.
  const int64_t head_dim = RoundUp(graph.head_dim, 64);
  int64_t head_bytes = RoundUp(graph.queries, kCudnnTile) * (8 * head_dim + 4);
  if (graph.heads > graph.key_value_heads)
    head_bytes += RoundUp(graph.keys, kCudnnTile) * 4 * head_dim;
  if (graph.deterministic) head_bytes += 2 * PaddedScores(graph.queries, graph.keys);
  return kFixedBytes + graph.batch * graph.heads * head_bytes;
}

// Backward gives a block of threads up to 128 keys of one head, and causality makes some blocks far
// longer than others. An H100 balances the load with four blocks per multiprocessor, which is 2^16
// keys, and nearly so with two. Where that takes too much memory, a round falls back to two heads.
int64_t FusedAttentionPlan::DefaultScores(const kernels::AttentionProblem& p) {
  const int64_t length = RoundUp(p.length, kCudnnTile);
  return std::max(std::clamp<int64_t>(length << 16, 1 << 28, 1 << 29),
                  std::min<int64_t>(2 * length * length, 1 << 30));
}

std::optional<FusedAttentionPlan> FusedAttentionPlan::InOneRound(const AttentionCall& call) const {
  if (rounds.size() == 1 || call.problem.batch > kMostRoundSamples) return std::nullopt;
  FusedAttentionPlan whole;
  whole.rounds = {{.graph = WholeGraph(call)}};
  whole.TakeQueryEnds(call);
  whole.cudnn = whole.Take(bytes() - whole.bytes(), kUInt8);
  return whole;
}

// For the whole batch, so that a plan in one round needs no more.
void FusedAttentionPlan::TakeQueryEnds(const AttentionCall& call) {
  const AttentionGraph whole = WholeGraph(call);
  query_ends = Take(call.has_documents ? whole.batch * whole.query_ends_stride() : 0, kInt32);
}

FusedAttentionPlan::FusedAttentionPlan(const AttentionCall& call, int64_t most_scores) {
  const kernels::AttentionProblem& p = call.problem;
  const RoundSize size = SizeRounds(call, most_scores);
  splits_groups = size.heads < p.group() || size.query_parts > 1;

  FusedRound round{.graph = WholeGraph(call)};
  AttentionGraph& graph = round.graph;
  for (; round.first_sample < p.batch; round.first_sample += graph.batch) {
    graph.batch = std::min(size.samples, p.batch - round.first_sample);
    for (round.first_head = 0; round.first_head < p.heads; round.first_head += graph.heads) {
      const int64_t end = splits_groups ? RoundUp(round.first_head + 1, p.group()) : p.heads;
      graph.heads = std::min(size.heads, end - round.first_head);
      graph.key_value_heads = CeilDiv(graph.heads, p.group());
      for (int64_t part = 0; part < size.query_parts; ++part) {
        if (size.query_parts > 1) {
          round.first_query = p.length * part / size.query_parts;
          graph.queries = p.length * (part + 1) / size.query_parts - round.first_query;
          const kernels::KeyRange keys = p.KeysOf(round.first_query, graph.queries);
          round.first_key = keys.begin;
          graph.keys = keys.end - keys.begin;
        }
        rounds.push_back(round);
      }
    }
  }

  int64_t cudnn_bytes = 0;
  for (const FusedRound& each : rounds) {
    cudnn_bytes = std::max(cudnn_bytes, CudnnWorkspaceBound(each.graph));
  }
  TakeQueryEnds(call);
  cudnn = Take(cudnn_bytes, kUInt8);
  log_sum_exp = Take(rounds.size() > 1 ? size.samples * size.heads * p.length : 0, kFloat32);
  key_sums = Take(splits_groups ? p.key_length * p.head_dim : 0, kFloat32);
  value_sums = Take(splits_groups ? p.key_length * p.head_dim : 0, kFloat32);
}

}  // namespace tessera::cuda
