#pragma once

#include "tessera/tensor/cuda/blas.h"
#include "tessera/tensor/kernel.h"

namespace tessera::cuda {

// `kernels::Gemm` with plain addresses. Neither m nor n is zero.
struct GemmCall {
  Product product;
  Factor a;
  Factor b;
  Result c;
  const void* bias = nullptr;
  const void* addend = nullptr;
  void* workspace = nullptr;
  int64_t workspace_bytes = 0;
};

// By cuBLAS, after a pass that writes the bias and the addend into c. It takes any call.
void RunPlainGemm(const KernelContext& context, const GemmCall& call);

}  // namespace tessera::cuda
