#include <vector>

#include "tessera/tensor/cuda/check.h"
#include "tessera/tensor/cuda/context.h"
#include "tessera/tensor/cuda/grouped_gemm_paths.h"

namespace tessera::cuda {
namespace {

std::vector<int32_t> DownloadOffsets(cudaStream_t stream, const GroupedCall& call) {
  std::vector<int32_t> offsets(call.problem.experts + 1);
  if (call.problem.rows == 0) return offsets;
  // The host waits at once, so pinned memory would gain nothing.
  Check(cudaMemcpyAsync(offsets.data(), call.offsets, offsets.size() * sizeof(int32_t),
                        cudaMemcpyDefault, stream),
        "queue a copy");
  Check(cudaStreamSynchronize(stream), "finish its queued work");
  return offsets;
}

// An empty sum is zero. cuBLAS is not asked for one.
void MultiplyOrZero(const KernelContext& context, const GemmProblem& problem, const GemmInput& a,
                    const GemmInput& b, const GemmOutput& c) {
  if (problem.m == 0) return;
  if (problem.k > 0) {
    BlasOf(context).Multiply(problem, a, b, c);
  } else if (!problem.accumulate) {
    Check(cudaMemsetAsync(c.data, 0, problem.m * problem.n * SizeOf(c.dtype), StreamOf(context)),
          "queue a fill");
  }
}

}  // namespace

void RunGemmPerExpert(const KernelContext& context, const GroupedCall& call) {
  const GroupedProblem& p = call.problem;
  const std::vector<int32_t> offsets = DownloadOffsets(StreamOf(context), call);
  const Region blas = GroupedGemmPlan(p).blas;
  if (blas.bytes > 0) BlasOf(context).UseWorkspace(blas.Within(call.workspace), blas.bytes);
  for (int64_t expert = 0; expert < p.experts; ++expert) {
    const int64_t rows = offsets[expert + 1] - offsets[expert];
    const GemmOutput a{call.a + offsets[expert] * p.a_row_bytes(), p.dtype, p.a_columns};
    const GemmOutput b{call.b + offsets[expert] * p.b_row_bytes(), p.dtype, p.b_columns};
    const GemmOutput w{call.weights + expert * p.weight_bytes(), p.weight_dtype(), p.inputs()};
    if (p.writes_weights()) {
      MultiplyOrZero(context,
                     {.m = p.b_columns, .n = p.a_columns, .k = rows, .accumulate = p.accumulate},
                     b.Transposed(), a.Plain(), w);
    } else {
      MultiplyOrZero(context,
                     {.m = rows, .n = p.b_columns, .k = p.a_columns, .accumulate = p.accumulate},
                     a.Plain(), p.kind == GroupedKind::kForward ? w.Transposed() : w.Plain(), b);
    }
  }
}

}  // namespace tessera::cuda
