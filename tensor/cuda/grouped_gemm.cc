#include "tessera/tensor/cuda/grouped_gemm.h"

#include <vector>

#include "tessera/tensor/cuda/context.h"
#include "tessera/tensor/cuda/self_check.h"
#include "tessera/tensor/status.h"

namespace tessera::cuda {
namespace {

constexpr const char* kBatchedNote = "grouped GEMMs are batched, with offsets on the GPU";

absl::Status CompareBatchedWithPlain(const KernelContext& context, const GroupedProblem& like) {
  // There are full and staged tiles of each kind, and an expert without rows.
  const std::vector<int32_t> starts{0, 5, 5, 135, 150};
  const GroupedProblem p{.kind = like.kind,
                         .dtype = like.dtype,
                         .experts = std::ssize(starts) - 1,
                         .rows = starts.back(),
                         .a_columns = 40,
                         .b_columns = 56,
                         .accumulate = like.accumulate};
  const auto bytes = [](const CheckArray& array) { return static_cast<std::byte*>(array.data()); };
  const CheckArray offsets(context, starts);
  const CheckArray workspace(context, GroupedGemmPlan(p).bytes());
  const CheckArray a(context, p.rows * p.a_columns, p.dtype, 1);
  // Each implementation has its own, which start with the same values.
  struct Operands {
    CheckArray b, weights;
  };
  const auto result_of = [&](const auto& run) {
    Operands of{{context, p.rows * p.b_columns, p.dtype, 2},
                {context, p.experts * p.weight_elements(), p.weight_dtype(), 3}};
    run(context, GroupedCall{p, bytes(a), bytes(of.b), bytes(of.weights),
                             static_cast<const int32_t*>(offsets.data()), bytes(workspace)});
    return of;
  };
  const Operands plain = result_of(RunGemmPerExpert);
  const Operands fast = result_of(RunBatchedTiles);
  return p.writes_weights() ? fast.weights.Compare(plain.weights, "weight gradient")
                            : fast.b.Compare(plain.b, "result");
}

}  // namespace

void GroupedGemms::Run(const KernelContext& context, const GroupedCall& call) {
  if (!call.problem.has_result()) return;
  // Empty sums involve no choice that is worth a note.
  if (call.problem.rows * call.problem.a_columns == 0) return RunGemmPerExpert(context, call);
  if (const absl::Status ready = PrepareBatched(context, call); !ready.ok()) {
    notes_->insert(
        absl::StrCat("grouped GEMMs go expert by expert, and the host waits: ", ready.message()));
    return RunGemmPerExpert(context, call);
  }
  notes_->insert(kBatchedNote);
  RunBatchedTiles(context, call);
}

absl::Status GroupedGemms::PrepareBatched(const KernelContext& context, const GroupedCall& call) {
  const GroupedProblem& p = call.problem;
  if (const std::string_view reason = WhyNotBatched(p); !reason.empty()) {
    return Refusal(std::string(reason));
  }
  for (const void* address : {call.a, call.b, call.weights}) {
    if (reinterpret_cast<uintptr_t>(address) % kBatchedAlignment != 0) {
      return Refusal("an operand is not aligned to 16 bytes");
    }
  }
  if (trust_.ok() && checked_.emplace(p.kind, p.dtype, p.accumulate).second) {
    trust_ = SelfCheck("cuBLAS's batched GEMM", "one GEMM for each expert",
                       [&] { return CompareBatchedWithPlain(context, p); });
    if (!trust_.ok()) notes_->erase(kBatchedNote);
  }
  return trust_;
}

}  // namespace tessera::cuda

namespace tessera::kernels {

void GroupedGemm::RunOnCuda(const KernelContext& context) const {
  cuda::NativeOf(context).grouped_gemms->Run(context, CallOf(*this));
}

void GroupedWeightGradient::RunOnCuda(const KernelContext& context) const {
  cuda::NativeOf(context).grouped_gemms->Run(context, CallOf(*this));
}

}  // namespace tessera::kernels
