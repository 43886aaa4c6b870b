#include "tessera/tensor/cuda/experts_plan.h"

#include <algorithm>
#include <cmath>

namespace tessera::cuda {
namespace {

// Each expert adds a tile of padding. Against that, each tile reads a whole weight, or writes a
// whole partial sum, which takes an H100 as long as multiplying about a thousand rows.
int64_t TileHeight(const GroupedProblem& p) {
  constexpr int64_t kMultiple = 16;
  const int64_t mean = CeilDiv(p.rows, p.experts);
  if (p.writes_weights()) {
    const auto balanced = static_cast<int64_t>(std::sqrt(1024.0 * mean));
    return RoundUp(std::min(2 * mean, balanced), kMultiple);
  }
  return std::min<int64_t>(RoundUp(mean, kMultiple), mean < 1024 ? 128 : 256);
}

}  // namespace

SortByExpertLayout::SortByExpertLayout(const kernels::SortByExpert& k)
    : keys(Take(k.choices.elements(), kInt64)), spare_keys(Take(k.choices.elements(), kInt64)) {}

std::string_view WhyNotBatched(const GroupedProblem& problem) {
  const GroupedProblem& p = problem;
  if (p.rows * p.weight_elements() == 0) return "there is nothing to multiply";
  if ((p.a_row_bytes() | p.b_row_bytes()) % kBatchedAlignment != 0) {
    return "rows are not a multiple of 16 bytes";
  }
  // An average expert's GEMM then takes an H100 about 25 microseconds, several times its launch,
  // so a wait costs less than padding the tiles would.
  if (p.rows / p.experts * p.weight_elements() >= int64_t{1} << 33) {
    return "each expert's GEMM is large enough alone";
  }
  return {};
}

GroupedGemmPlan::GroupedGemmPlan(const GroupedProblem& problem)
    : blas(Take(BlasWorkspaceBytes(static_cast<double>(problem.rows) * problem.weight_elements()),
                kUInt8)) {
  const GroupedProblem& p = problem;
  if (!WhyNotBatched(p).empty()) return;
  height = TileHeight(p);
  full_tiles = p.rows / height;
  a_pointers = Take(p.experts + full_tiles, kInt64);
  b_pointers = Take(p.experts + full_tiles, kInt64);
  weight_pointers = Take(p.experts + full_tiles, kInt64);
  staged_rows = Take(2 * p.experts, kInt32);
  staged_a = Take(p.experts * height * p.a_columns, p.dtype);
  staged_b = Take(p.experts * height * p.b_columns, p.dtype);
  if (!p.writes_weights() || full_tiles == 0) return;
  const int64_t fitting = kRoundBytes / p.weight_bytes();
  const int64_t rounds = CeilDiv(full_tiles, std::clamp<int64_t>(fitting, 1, kMostRoundTiles));
  round_tiles = CeilDiv(full_tiles, rounds);
  owners = Take(full_tiles, kInt32);
  partial_sums = Take(round_tiles * p.weight_elements(), kFloat32);
}

}  // namespace tessera::cuda
