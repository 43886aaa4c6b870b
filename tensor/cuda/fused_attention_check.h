// The first-use check of fused attention: each kind of call is run on a small input.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tessera/tensor/cuda/fused_attention_plan.h"

namespace tessera::cuda {

// A small call with the properties of `call` by which cuDNN selects kernels, and null pointers.
AttentionCall SmallCallLike(const AttentionCall& call);
// A plan that splits a deterministic backward into several rounds, which split query groups if
// `splits_groups`.
FusedAttentionPlan SmallPlan(const AttentionCall& small, bool splits_groups);

// Gives `small` random operands and a workspace, and compares the results of `run_fused` with the
// tiled kernel's. It waits for the stream.
absl::Status CompareWithTiled(const KernelContext& context, AttentionCall small,
                              int64_t workspace_bytes,
                              absl::FunctionRef<void(const AttentionCall&)> run_fused);

}  // namespace tessera::cuda
