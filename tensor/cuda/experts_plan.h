// The scratch memory of the experts' CUDA kernels. Plain C++, like workspace.h.
#pragma once

#include "tessera/tensor/cuda/workspace.h"
#include "tessera/tensor/kernels/experts.h"

namespace tessera::cuda {

struct SortByExpertLayout : Layout {
  explicit SortByExpertLayout(const kernels::SortByExpert& k);

  Region keys, spare_keys;
};

enum class GroupedKind : uint8_t { kForward, kInputGradient, kWeightGradient };

// With the weight w [b_columns, a_columns] of a row's expert, or its transpose:
//   kForward         b = a * w'
//   kInputGradient   b = a * w
//   kWeightGradient  w = b' * a
struct GroupedProblem {
  GroupedKind kind = GroupedKind::kForward;
  DType dtype = kFloat32;  // Of a and b.
  int64_t experts = 0;
  int64_t rows = 0;
  int64_t a_columns = 0;
  int64_t b_columns = 0;
  bool accumulate = false;

  TESSERA_HOST_DEVICE int64_t weight_elements() const { return a_columns * b_columns; }
};

GroupedProblem ProblemOf(const kernels::GroupedGemm& k);
GroupedProblem ProblemOf(const kernels::GroupedWeightGradient& k);

struct GroupedGemmPlan : Layout {
  explicit GroupedGemmPlan(const GroupedProblem& problem);

  Region blas;
};

}  // namespace tessera::cuda
