// A oneDNN GEMM for each expert.
//
// oneDNN compiles a bf16 GEMM for each shape, which can take half as long as running it, and an
// expert's row count changes at every step. So in bf16 only whole blocks of rows are multiplied in
// place. The rest are copied, and padded with zeros to one of a few heights.
#include "tessera/tensor/cpu/grouped_gemm.h"

#include <algorithm>

#include "tessera/tensor/cpu/workspace.h"

namespace tessera::cpu {
namespace {

using kernels::GroupedCall;
using kernels::GroupedKind;
using kernels::GroupedProblem;

constexpr int64_t kBlockRows = 512;
constexpr int64_t kPaddedMultiple = 16;

// Some rows of one expert, and its weight.
struct ExpertRows {
  std::byte* a = nullptr;
  std::byte* b = nullptr;
  std::byte* weight = nullptr;
  int64_t count = 0;
  bool accumulate = false;
};

GemmCall GemmOf(const GroupedProblem& p, const ExpertRows& rows) {
  if (p.writes_weights()) {
    return {.problem = {p.b_columns, p.a_columns, rows.count, rows.accumulate},
            .dtype = p.dtype,
            .a = {rows.b, p.b_columns, /*transposed=*/true},
            .b = {rows.a, p.a_columns},
            .c = rows.weight,
            .c_stride = p.a_columns};
  }
  return {.problem = {rows.count, p.b_columns, p.a_columns, rows.accumulate},
          .dtype = p.dtype,
          .a = {rows.a, p.a_columns},
          .b = {rows.weight, p.inputs(), /*transposed=*/p.kind == GroupedKind::kForward},
          .c = rows.b,
          .c_dtype = p.dtype,
          .c_stride = p.b_columns};
}

// Offsets in the workspace, which starts with the GEMMs' own.
struct GroupedScratch {
  explicit GroupedScratch(const GroupedProblem& p) {
    const int64_t most_rows = RoundUp(p.rows, kPaddedMultiple);
    const int64_t padded_rows = p.dtype == kBFloat16 ? std::min(most_rows, kBlockRows) : 0;
    padded_a = RoundUp(GemmStaging::UpTo(GemmOf(p, {.count = most_rows})).bytes(), kAlignment);
    padded_b = padded_a + RoundUp(padded_rows * p.a_row_bytes(), kAlignment);
    bytes = padded_b + padded_rows * p.b_row_bytes();
  }

  int64_t padded_a;
  int64_t padded_b;
  int64_t bytes;
};

void MultiplyRows(const KernelContext& context, const GroupedCall& call, const ExpertRows& rows) {
  const GemmCall gemm = GemmOf(call.problem, rows);
  const auto [m, n, k, accumulate] = gemm.problem;
  if (m > 0 && k > 0) {
    RunGemmCall(context, gemm, reinterpret_cast<float*>(call.workspace));
  } else if (!accumulate) {
    std::fill_n(static_cast<std::byte*>(gemm.c), m * n * SizeOf(gemm.c_dtype), std::byte{});
  }
}

void MultiplyPadded(const KernelContext& context, const GroupedCall& call, const ExpertRows& rows) {
  const GroupedProblem& p = call.problem;
  const GroupedScratch scratch(p);
  const ExpertRows padded{call.workspace + scratch.padded_a, call.workspace + scratch.padded_b,
                          rows.weight, RoundUp(rows.count, kPaddedMultiple), rows.accumulate};
  const auto pad = [&](const std::byte* from, std::byte* to, int64_t row_bytes) {
    std::fill(std::copy_n(from, rows.count * row_bytes, to), to + padded.count * row_bytes,
              std::byte{});
  };
  pad(rows.a, padded.a, p.a_row_bytes());
  if (p.writes_weights() || rows.accumulate) pad(rows.b, padded.b, p.b_row_bytes());
  MultiplyRows(context, call, padded);
  if (!p.writes_weights()) std::copy_n(padded.b, rows.count * p.b_row_bytes(), rows.b);
}

void RunGrouped(const KernelContext& context, const GroupedCall& call) {
  const GroupedProblem& p = call.problem;
  if (!p.has_result()) return;
  for (int64_t expert = 0; expert < p.experts; ++expert) {
    const auto between = [&](int64_t first, int64_t end, bool accumulate) {
      return ExpertRows{call.a + first * p.a_row_bytes(), call.b + first * p.b_row_bytes(),
                        call.weights + expert * p.weight_bytes(), end - first, accumulate};
    };
    const int64_t first = call.offsets[expert];
    const int64_t end = call.offsets[expert + 1];
    const int64_t rest = p.dtype == kBFloat16 ? end - (end - first) % kBlockRows : end;
    if (rest > first || first == end)
      MultiplyRows(context, call, between(first, rest, p.accumulate));
    if (rest == end) continue;
    const bool has_begun = p.writes_weights() && rest > first;
    MultiplyPadded(context, call, between(rest, end, p.accumulate || has_begun));
  }
}

}  // namespace

int64_t GroupedWorkspaceBytes(const GroupedProblem& problem) {
  return GroupedScratch(problem).bytes;
}

}  // namespace tessera::cpu

namespace tessera::kernels {

void GroupedGemm::RunOnCpu(const KernelContext& context) const {
  cpu::RunGrouped(context, CallOf(*this));
}

void GroupedWeightGradient::RunOnCpu(const KernelContext& context) const {
  cpu::RunGrouped(context, CallOf(*this));
}

}  // namespace tessera::kernels
