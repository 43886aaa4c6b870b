// Row-major GEMMs, using oneDNN. They use the calling worker's threads, or one thread when called
// from inside a `ParallelFor`.
#pragma once

#include <cstdint>

#include "tessera/tensor/dtype.h"

namespace tessera::cpu {

template <typename T>
struct Matrix {
  const T* data = nullptr;
  int64_t stride = 0;
  bool transposed = false;
};

// c[m, n] = op(a)[m, k] * op(b)[k, n], plus the old c if `accumulate`. No extent is zero.
struct GemmProblem {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  bool accumulate = false;
};

void Multiply(const GemmProblem& problem, const Matrix<float>& a, const Matrix<float>& b, float* c,
              int64_t c_stride);

// Returns false, having done nothing, unless the CPU has bf16 instructions and oneDNN a tuned
// kernel.
bool MultiplyNatively(const GemmProblem& problem, const Matrix<BFloat16>& a,
                      const Matrix<BFloat16>& b, void* c, DType c_dtype, int64_t c_stride);

}  // namespace tessera::cpu
