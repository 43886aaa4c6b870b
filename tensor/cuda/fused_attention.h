#pragma once

#include <map>
#include <memory>
#include <set>
#include <utility>

#include "tessera/tensor/cuda/fused_attention_plan.h"
#include "tessera/tensor/cuda/lazy_cudnn.h"
#include "tessera/tensor/cuda/queue.h"

namespace tessera::cuda {

// Runs one stream's attention with cuDNN. It caches compiled graphs, and checks each kind of call
// against the tiled kernel before first use.
class FusedAttention {
 public:
  // `notes` gets a sentence for each choice that is made.
  FusedAttention(LazyCudnn& cudnn, KernelNotes notes) : cudnn_(cudnn), notes_(std::move(notes)) {}

  // Returns false, having written nothing, if the caller must fall back to the tiled kernel.
  bool TryRun(const KernelContext& context, const AttentionCall& call);

 private:
  // It may replace `plan` with one that has a single round.
  absl::Status Prepare(const KernelContext& context, const AttentionCall& call,
                       FusedAttentionPlan& plan);
  absl::Status Compile(const FusedAttentionPlan& plan);
  absl::Status CheckKind(const KernelContext& context, const AttentionCall& call,
                         bool splits_groups);
  void Run(const KernelContext& context, const AttentionCall& call, const FusedAttentionPlan& plan);

  LazyCudnn& cudnn_;
  KernelNotes notes_;
  absl::Status trust_;               // A wrong result disables every kind of call.
  std::set<AttentionGraph> shapes_;  // Forward shapes seen so far.
  std::map<AttentionGraph, absl::StatusOr<std::unique_ptr<Cudnn::AttentionPlan>>> compiled_;
  std::map<std::pair<AttentionGraph, bool>, absl::Status> checked_;
};

}  // namespace tessera::cuda
