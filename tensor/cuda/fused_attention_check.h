// The small input on which a kind of fused attention is first tried.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tessera/tensor/cuda/fused_attention_plan.h"

namespace tessera::cuda {

// It keeps what cuDNN picks its kernels by, and has no addresses.
AttentionCall SmallCallLike(const AttentionCall& call);
// A deterministic backward has several rounds in it, of the given kind.
FusedAttentionPlan SmallPlan(const AttentionCall& small, bool splits_groups);

// Gives `small` random operands and a workspace, and compares what `run_fused` makes of them with
// what the tiled kernel does. It waits for the stream.
absl::Status CompareWithTiled(const KernelContext& context, AttentionCall small,
                              int64_t workspace_bytes,
                              absl::FunctionRef<void(const AttentionCall&)> run_fused);

}  // namespace tessera::cuda
