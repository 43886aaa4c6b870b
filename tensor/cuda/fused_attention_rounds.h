#pragma once

#include "absl/functional/function_ref.h"
#include "tessera/tensor/cuda/cudnn_library.h"
#include "tessera/tensor/cuda/fused_attention_plan.h"

namespace tessera::cuda {

// Queues the rounds of a call, each by `run`, and adds up the gradients that several of them share.
void RunRounds(const KernelContext& context, const AttentionCall& call,
               const FusedAttentionPlan& plan,
               absl::FunctionRef<void(const AttentionGraph&, const AttentionPointers&)> run);

}  // namespace tessera::cuda
