// Row-major GEMMs, using cuBLAS. They accumulate in fp32, and never use TF32.
#pragma once

#include <cuda_runtime_api.h>
#include <library_types.h>

#include <cstdint>

#include "tessera/tensor/dtype.h"

struct cublasContext;

namespace tessera::cuda {

// One matrix, or the first of a batch. Strides count elements.
template <typename Pointer>
struct MatrixAt {
  Pointer data = nullptr;
  DType dtype = kFloat32;
  int64_t stride = 0;
  int64_t batch_stride = 0;
  bool transposed = false;  // Not for a result.

  MatrixAt<const void*> Plain() const { return {data, dtype, stride, batch_stride, false}; }
  MatrixAt<const void*> Transposed() const { return {data, dtype, stride, batch_stride, true}; }
};
using GemmInput = MatrixAt<const void*>;
using GemmOutput = MatrixAt<void*>;

// c[m, n] = scale * op(a)[m, k] * op(b)[k, n], plus the old c if `accumulate`. No extent is zero.
struct GemmProblem {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int64_t batch = 1;
  bool accumulate = false;
  float scale = 1;
};

cudaDataType BlasType(DType dtype);

// One stream's cuBLAS handle. It is made on first use, so a stream that never multiplies has none.
class Blas {
 public:
  explicit Blas(cudaStream_t stream) : stream_(stream) {}
  ~Blas();
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;

  // Each task calls this before its GEMMs, with aligned memory from the caching allocator.
  void UseWorkspace(void* data, int64_t bytes);
  void Multiply(const GemmProblem& problem, const GemmInput& a, const GemmInput& b,
                const GemmOutput& c);
  // Each operand's `data` is an array in device memory, with a pointer to each matrix of the batch.
  // The pointers are aligned to 16 bytes, and no two results overlap.
  void MultiplyThroughPointers(const GemmProblem& problem, const GemmInput& a, const GemmInput& b,
                               const GemmOutput& c);

 private:
  cublasContext* Handle();

  cudaStream_t stream_;
  cublasContext* handle_ = nullptr;
};

}  // namespace tessera::cuda
