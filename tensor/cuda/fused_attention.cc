#include "tessera/tensor/cuda/fused_attention.h"

#include <cstdio>

#include "absl/strings/str_join.h"
#include "tessera/tensor/cuda/context.h"
#include "tessera/tensor/cuda/fused_attention_check.h"
#include "tessera/tensor/cuda/fused_attention_rounds.h"
#include "tessera/tensor/cuda/self_check.h"
#include "tessera/tensor/memory.h"
#include "tessera/tensor/status.h"

namespace tessera::cuda {
namespace {

constexpr size_t kManyShapes = 32;

bool IsAligned(const AttentionCall& call) {
  uintptr_t bits = (call.query_stride | call.key_stride | call.value_stride) * SizeOf(call.dtype);
  for (const void* address : std::initializer_list<const void*>{
           call.query, call.key, call.value, call.output, call.log_sum_exp, call.output_gradient,
           call.query_gradient, call.key_gradient, call.value_gradient}) {
    bits |= reinterpret_cast<uintptr_t>(address);
  }
  return bits % 16 == 0;
}

// The layers of one model may differ in these, and so in their kernels.
std::string DescribeFeatures(const AttentionCall& call) {
  std::vector<std::string> features;
  if (call.problem.window > 0) features.emplace_back("sliding window");
  if (call.problem.softcap > 0) features.emplace_back("soft-capping");
  if (call.has_documents) features.emplace_back("packed documents");
  return features.empty() ? "" : absl::StrCat(" (", absl::StrJoin(features, ", "), ")");
}

}  // namespace

bool FusedAttention::TryRun(const KernelContext& context, const AttentionCall& call) {
  std::string obstacle = WhyNotFused(call.problem, call.dtype);
  if (obstacle.empty()) {
    FusedAttentionPlan plan(call);
    const absl::Status ready = Prepare(context, call, plan);
    if (ready.ok()) {
      notes_->insert(
          absl::StrCat("attention is fused, by cuDNN ", cudnn_->version(), DescribeFeatures(call)));
      Run(context, call, plan);
      return true;
    }
    obstacle = std::string(ready.message());
  }
  notes_->insert("attention is tiled: " + obstacle + DescribeFeatures(call));
  return false;
}

absl::Status FusedAttention::Prepare(const KernelContext& context, const AttentionCall& call,
                                     FusedAttentionPlan& plan) {
  if (!IsAligned(call)) return Refusal("cuDNN needs heads that are aligned to 16 bytes");
  TESSERA_RETURN_IF_ERROR(cudnn_.Open());
  TESSERA_RETURN_IF_ERROR(trust_);
  if (!call.backward && shapes_.insert(plan.rounds.front().graph).second &&
      shapes_.size() == kManyShapes) {
    std::fprintf(stderr,
                 "tessera: warning: attention has had %zu shapes, and cuDNN takes up to seconds to "
                 "compile each; pad to fewer lengths, or set TESSERA_NO_CUDNN=1\n",
                 kManyShapes);
  }
  if (auto whole = plan.InOneRound(call); whole && Compile(*whole).ok()) plan = *std::move(whole);
  TESSERA_RETURN_IF_ERROR(Compile(plan));
  return CheckKind(context, call, plan.splits_groups);
}

absl::Status FusedAttention::Compile(const FusedAttentionPlan& plan) {
  for (const FusedRound& round : plan.rounds) {
    auto found = compiled_.find(round.graph);
    if (found == compiled_.end()) {
      found = compiled_.emplace(round.graph, cudnn_->Compile(round.graph)).first;
    }
    const auto& compiled = found->second;
    const char* direction = round.graph.backward ? "backward" : "forward";
    if (!compiled.ok()) {
      return Refusal("cuDNN refuses its ", direction, ": ", compiled.status().message());
    }
    if ((*compiled)->workspace_bytes() > plan.cudnn.bytes) {
      return Refusal("cuDNN wants ", FormatBytes((*compiled)->workspace_bytes()), " for its ",
                     direction, ", and the plan has ", FormatBytes(plan.cudnn.bytes));
    }
  }
  return absl::OkStatus();
}

absl::Status FusedAttention::CheckKind(const KernelContext& context, const AttentionCall& call,
                                       bool splits_groups) {
  const AttentionCall small = SmallCallLike(call);
  const FusedAttentionPlan plan = SmallPlan(small, splits_groups);
  const auto [entry, is_new] = checked_.try_emplace({plan.rounds.back().graph, splits_groups});
  absl::Status& verdict = entry->second;
  if (!is_new) return verdict;
  verdict = Compile(plan);
  if (!verdict.ok()) return verdict;
  trust_ = SelfCheck("cuDNN's attention", "the tiled kernel", [&] {
    return CompareWithTiled(context, small, plan.bytes(),
                            [&](const AttentionCall& filled) { Run(context, filled, plan); });
  });
  if (!trust_.ok()) {  // Nothing is fused from here on.
    std::erase_if(*notes_, [](const std::string& note) { return note.starts_with("attention"); });
  }
  return verdict = trust_;
}

void FusedAttention::Run(const KernelContext& context, const AttentionCall& call,
                         const FusedAttentionPlan& plan) {
  RunRounds(context, call, plan, [&](const AttentionGraph& graph, const AttentionPointers& at) {
    (*compiled_.at(graph))->Run(at, plan.cudnn.Within(call.workspace));
  });
}

}  // namespace tessera::cuda
