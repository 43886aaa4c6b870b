// Plans the cuDNN calls for attention, and their workspace. Plain C++ with no GPU dependency, so
// that a dry run can use it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tessera/tensor/cuda/attention_call.h"
#include "tessera/tensor/cuda/attention_graph.h"
#include "tessera/tensor/cuda/workspace.h"

namespace tessera::cuda {

// Why this problem cannot use cuDNN on any GPU; empty if it may.
std::string WhyNotFused(const kernels::AttentionProblem& p, DType dtype);

// An upper bound on cuDNN 9's workspace for a graph on any GPU. A test checks it against the real
// library.
int64_t CudnnWorkspaceBound(const AttentionGraph& graph);

// A round: the part of a problem that one cuDNN call computes.
struct FusedRound {
  int64_t first_sample = 0;
  int64_t first_head = 0;
  int64_t first_query = 0;
  int64_t first_key = 0;
  AttentionGraph graph;
};

// cuDNN's deterministic backward stores two bytes for each score. To bound that memory, it is split
// into rounds: by sample if a sample fits, else by head within a sample, else by query within a
// head.
class FusedAttentionPlan : public Layout {
 public:
  // Scores per round: enough to keep a GPU busy, and at most 2 GiB of them.
  static int64_t DefaultScores(const kernels::AttentionProblem& p);

  // Ignores the pointers in `call`. A round has at most `most_scores` scores, unless its minimum of
  // 128 queries needs more.
  FusedAttentionPlan(const AttentionCall& call, int64_t most_scores);
  explicit FusedAttentionPlan(const AttentionCall& call)
      : FusedAttentionPlan(call, DefaultScores(call.problem)) {}

  // A single-round plan in the same workspace, for GPUs on which cuDNN needs less than the bound: a
  // B200 stores no scores. Returns nullopt if this plan has one round already, or the batch is too
  // large for one.
  std::optional<FusedAttentionPlan> InOneRound(const AttentionCall& call) const;

  // Rounds that share a key and value head are consecutive.
  std::vector<FusedRound> rounds;
  // Whether a query group is split, so that several rounds share a key and value head. Their
  // gradients for that head are then accumulated in `key_sums` and `value_sums`.
  bool splits_groups = false;

  Region query_ends;  // With documents: a round's `AttentionPointers::query_ends`.
  Region cudnn;
  Region log_sum_exp;           // Staging for a round whose slice of it is misaligned.
  Region key_sums, value_sums;  // fp32 [key_length, head_dim].

 private:
  FusedAttentionPlan() = default;
  void TakeQueryEnds(const AttentionCall& call);
};

}  // namespace tessera::cuda
