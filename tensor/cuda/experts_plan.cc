#include "tessera/tensor/cuda/experts_plan.h"

namespace tessera::cuda {

SortByExpertLayout::SortByExpertLayout(const kernels::SortByExpert& k)
    : keys(Take(k.choices.elements(), kInt64)), spare_keys(Take(k.choices.elements(), kInt64)) {}

GroupedProblem ProblemOf(const kernels::GroupedGemm& k) {
  return {.kind = k.input_gradient ? GroupedKind::kInputGradient : GroupedKind::kForward,
          .dtype = k.x.dtype(),
          .experts = k.experts(),
          .rows = k.x.rows(),
          .a_columns = k.x.columns(),
          .b_columns = k.out.columns(),
          .accumulate = k.out.accumulate()};
}

GroupedProblem ProblemOf(const kernels::GroupedWeightGradient& k) {
  return {.kind = GroupedKind::kWeightGradient,
          .dtype = k.x.dtype(),
          .experts = k.experts(),
          .rows = k.x.rows(),
          .a_columns = k.x.columns(),
          .b_columns = k.out_gradient.columns(),
          .accumulate = k.weights_gradient.accumulate()};
}

GroupedGemmPlan::GroupedGemmPlan(const GroupedProblem& problem)
    : blas(Take(BlasWorkspaceBytes(static_cast<double>(problem.rows) * problem.weight_elements()),
                kUInt8)) {}

}  // namespace tessera::cuda
