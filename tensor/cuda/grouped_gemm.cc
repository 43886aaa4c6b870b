#include "tessera/tensor/cuda/grouped_gemm.h"

#include <vector>

#include "tessera/tensor/cuda/check.h"
#include "tessera/tensor/cuda/context.h"

namespace tessera::cuda {
namespace {

GemmOutput MatrixFrom(void* data, DType dtype, int64_t first_row, int64_t columns) {
  return {static_cast<char*>(data) + first_row * columns * SizeOf(dtype), dtype, columns};
}

// An empty sum is zero. cuBLAS is not asked for one.
void MultiplyOrZero(const KernelContext& context, const GemmProblem& problem, const GemmInput& a,
                    const GemmInput& b, const GemmOutput& c) {
  if (problem.m == 0 || problem.n == 0) return;
  if (problem.k > 0) {
    BlasOf(context).Multiply(problem, a, b, c);
  } else if (!problem.accumulate) {
    Check(cudaMemsetAsync(c.data, 0, problem.m * problem.n * SizeOf(c.dtype), StreamOf(context)),
          "queue a fill");
  }
}

// The host waits for the offsets, and queues one GEMM for each expert.
void RunEachExpert(const KernelContext& context, const GroupedCall& call) {
  const GroupedProblem& p = call.problem;
  std::vector<int32_t> offsets(p.experts + 1);
  Check(cudaMemcpyAsync(offsets.data(), call.offsets, offsets.size() * sizeof(int32_t),
                        cudaMemcpyDefault, StreamOf(context)),
        "queue a copy");
  Check(cudaStreamSynchronize(StreamOf(context)), "finish its queued work");
  const Region blas = GroupedGemmPlan(p).blas;
  if (blas.bytes > 0) BlasOf(context).UseWorkspace(blas.Within(call.workspace), blas.bytes);
  for (int64_t expert = 0; expert < p.experts; ++expert) {
    const int64_t rows = offsets[expert + 1] - offsets[expert];
    const GemmOutput a = MatrixFrom(call.a, p.dtype, offsets[expert], p.a_columns);
    const GemmOutput b = MatrixFrom(call.b, p.dtype, offsets[expert], p.b_columns);
    GemmProblem problem{.m = rows, .n = p.b_columns, .k = p.a_columns, .accumulate = p.accumulate};
    if (p.kind == GroupedKind::kForward) {
      const GemmOutput w = MatrixFrom(call.weights, p.dtype, expert * p.b_columns, p.a_columns);
      MultiplyOrZero(context, problem, a.Plain(), w.Transposed(), b);
    } else if (p.kind == GroupedKind::kInputGradient) {
      const GemmOutput w = MatrixFrom(call.weights, p.dtype, expert * p.a_columns, p.b_columns);
      MultiplyOrZero(context, problem, a.Plain(), w.Plain(), b);
    } else {
      problem = {.m = p.b_columns, .n = p.a_columns, .k = rows, .accumulate = p.accumulate};
      MultiplyOrZero(context, problem, b.Transposed(), a.Plain(),
                     MatrixFrom(call.weights, kFloat32, expert * p.b_columns, p.a_columns));
    }
  }
}

}  // namespace
}  // namespace tessera::cuda

namespace tessera::kernels {

void GroupedGemm::RunOnCuda(const KernelContext& context) const {
  if (out.elements() == 0) return;
  cuda::RunEachExpert(context, {.problem = cuda::ProblemOf(*this),
                                .a = const_cast<void*>(x.data()),
                                .b = out.data(),
                                .weights = const_cast<void*>(weights.data()),
                                .offsets = offsets.data<int32_t>(),
                                .workspace = workspace.data()});
}

void GroupedWeightGradient::RunOnCuda(const KernelContext& context) const {
  if (weights_gradient.elements() == 0) return;
  cuda::RunEachExpert(context, {.problem = cuda::ProblemOf(*this),
                                .a = const_cast<void*>(x.data()),
                                .b = const_cast<void*>(out_gradient.data()),
                                .weights = weights_gradient.data(),
                                .offsets = offsets.data<int32_t>(),
                                .workspace = workspace.data()});
}

}  // namespace tessera::kernels
