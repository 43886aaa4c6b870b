// One oneDNN GEMM for each expert.
#include "tessera/tensor/cpu/grouped_gemm.h"

#include <algorithm>

#include "tessera/tensor/cpu/workspace.h"

namespace tessera::cpu {
namespace {

// Null until the operand is bound.
template <typename Mode>
auto ElementOf(const Mode& operand, int64_t index) -> decltype(operand.data()) {
  return operand.template data<char>() + index * SizeOf(operand.dtype());
}

GemmCall CallOf(const kernels::GroupedGemm& k, int64_t expert, int64_t first, int64_t rows) {
  const int64_t depth = k.x.columns();
  const int64_t width = k.out.columns();
  return {
      .problem = {.m = rows, .n = width, .k = depth, .accumulate = k.out.accumulate()},
      .dtype = k.x.dtype(),
      .a = {ElementOf(k.x, first * depth), depth},
      .b = {ElementOf(k.weights, expert * width * depth), k.weights.columns(), !k.input_gradient},
      .c = ElementOf(k.out, first * width),
      .c_dtype = k.out.dtype(),
      .c_stride = width};
}

GemmCall CallOf(const kernels::GroupedWeightGradient& k, int64_t expert, int64_t first,
                int64_t rows) {
  const int64_t inputs = k.x.columns();
  const int64_t outputs = k.out_gradient.columns();
  return {.problem = {.m = outputs,
                      .n = inputs,
                      .k = rows,
                      .accumulate = k.weights_gradient.accumulate()},
          .dtype = k.x.dtype(),
          .a = {ElementOf(k.out_gradient, first * outputs), outputs, /*transposed=*/true},
          .b = {ElementOf(k.x, first * inputs), inputs},
          .c = ElementOf(k.weights_gradient, expert * outputs * inputs),
          .c_stride = inputs};
}

template <typename Kernel>
void RunGrouped(const Kernel& k, const KernelContext& context) {
  const auto* offsets = k.offsets.template data<int32_t>();
  for (int64_t expert = 0; expert < k.experts(); ++expert) {
    const GemmCall call = CallOf(k, expert, offsets[expert], offsets[expert + 1] - offsets[expert]);
    const GemmProblem& problem = call.problem;
    if (problem.m == 0 || problem.n == 0) continue;
    if (problem.k > 0) {
      RunGemmCall(context, call, k.workspace.template data<float>());
    } else if (!problem.accumulate) {
      std::fill_n(static_cast<char*>(call.c), problem.m * problem.n * SizeOf(call.c_dtype), 0);
    }
  }
}

}  // namespace

int64_t GroupedWorkspaceBytes(const kernels::GroupedGemm& k) {
  return GemmStaging::UpTo(CallOf(k, 0, 0, k.x.rows())).bytes();
}

int64_t GroupedWorkspaceBytes(const kernels::GroupedWeightGradient& k) {
  return GemmStaging::UpTo(CallOf(k, 0, 0, k.x.rows())).bytes();
}

}  // namespace tessera::cpu

namespace tessera::kernels {

void GroupedGemm::RunOnCpu(const KernelContext& context) const { cpu::RunGrouped(*this, context); }

void GroupedWeightGradient::RunOnCpu(const KernelContext& context) const {
  cpu::RunGrouped(*this, context);
}

}  // namespace tessera::kernels
