// What attention asks of cuDNN, and the memory for it. Plain C++ that knows no GPU, so that a dry
// run can use it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tessera/tensor/cuda/attention_call.h"
#include "tessera/tensor/cuda/attention_graph.h"
#include "tessera/tensor/cuda/workspace.h"

namespace tessera::cuda {

// Why cuDNN is not asked for this problem on any GPU; empty if it is.
std::string WhyNotFused(const kernels::AttentionProblem& p, DType dtype, bool has_documents);

// The most that cuDNN 9 takes for a graph on any GPU. A test holds the real library to it.
int64_t CudnnWorkspaceBound(const AttentionGraph& graph);

// The part of a problem that one call of cuDNN takes.
struct FusedRound {
  int64_t first_sample = 0;
  int64_t first_head = 0;
  int64_t first_query = 0;
  int64_t first_key = 0;
  AttentionGraph graph;
};

// cuDNN's deterministic backward stores two bytes for each score. To bound that, it goes in rounds:
// of whole samples if they fit, else of some heads of one sample, else of some queries of one head.
class FusedAttentionPlan : public Layout {
 public:
  // Enough to keep a GPU busy, and never more than 2 GiB of them.
  static int64_t DefaultScores(const kernels::AttentionProblem& p);

  // It needs no address of `call`. A round has at most `most_scores`, or else 128 queries.
  FusedAttentionPlan(const AttentionCall& call, int64_t most_scores);
  explicit FusedAttentionPlan(const AttentionCall& call)
      : FusedAttentionPlan(call, DefaultScores(call.problem)) {}

  // The same call without rounds, in the same memory, for where cuDNN needs less than its bound: a
  // B200 stores no scores. Nothing if there are no rounds, or must be.
  std::optional<FusedAttentionPlan> InOneRound(const AttentionCall& call) const;

  // Those that share a key and value head follow each other.
  std::vector<FusedRound> rounds;
  // Whether several rounds share one. Their gradients for it are then added in the two sums.
  bool splits_groups = false;

  Region cudnn;
  Region log_sum_exp;           // For a round whose own part of that is not aligned.
  Region key_sums, value_sums;  // fp32 [key_length, head_dim].

 private:
  FusedAttentionPlan() = default;
};

}  // namespace tessera::cuda
