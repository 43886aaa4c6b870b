#pragma once

#include "tessera/tensor/cuda/blas.h"
#include "tessera/tensor/kernel.h"

namespace tessera::cuda {

// `kernels::Gemm` with raw pointers. Neither m nor n is zero.
struct GemmCall {
  GemmProblem problem;
  GemmInput a;
  GemmInput b;
  GemmOutput c;
  const void* bias = nullptr;
  const void* addend = nullptr;
  void* workspace = nullptr;
  int64_t workspace_bytes = 0;
};

// Writes the bias and the addend into c with a separate kernel, then calls cuBLAS. Supports any
// call.
void RunPlainGemm(const KernelContext& context, const GemmCall& call);

}  // namespace tessera::cuda
