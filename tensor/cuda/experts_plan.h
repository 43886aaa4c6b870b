// The scratch memory of the experts' CUDA kernels. Plain C++, like workspace.h.
#pragma once

#include <string_view>

#include "tessera/tensor/cuda/workspace.h"
#include "tessera/tensor/kernels/grouped_call.h"

namespace tessera::cuda {

using kernels::GroupedCall;
using kernels::GroupedKind;
using kernels::GroupedProblem;

struct SortByExpertLayout : Layout {
  explicit SortByExpertLayout(const kernels::SortByExpert& k);

  Region keys, spare_keys;
};

// cuBLAS cannot see the pointers of a batch from the host, and takes them to be aligned to this.
inline constexpr int64_t kBatchedAlignment = 16;

// Empty if the problem suits batched tiles; see grouped_gemm_batched.cu.
std::string_view WhyNotBatched(const GroupedProblem& problem);

// Enough for either path. One GEMM for each expert uses only `blas`.
struct GroupedGemmPlan : Layout {
  // For the partial sums of a round, unless one expert's gradient is larger.
  static constexpr int64_t kRoundBytes = 256 * kMiB;
  static constexpr int64_t kMostRoundTiles = 64;  // One thread adds them in turn.

  explicit GroupedGemmPlan(const GroupedProblem& problem);

  int64_t height = 0;  // The rows of a tile.
  int64_t full_tiles = 0;
  int64_t round_tiles = 0;  // The full tiles whose partial sums are held at once.
  Region blas;
  Region a_pointers, b_pointers, weight_pointers;
  Region staged_rows, staged_a, staged_b;
  Region owners, partial_sums;  // For the weight's gradient.
};

}  // namespace tessera::cuda
