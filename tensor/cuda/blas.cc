#include "tessera/tensor/cuda/blas.h"

#include <cublas_v2.h>

#include <cstdio>
#include <utility>

#include "tessera/tensor/error.h"

namespace tessera::cuda {
namespace {

void CheckBlas(cublasStatus_t status, const char* action) {
  TESSERA_CHECK(status == CUBLAS_STATUS_SUCCESS, "cuBLAS failed to ", action, ": ",
                cublasGetStatusString(status));
}

int BlasExtent(int64_t extent) {
  TESSERA_CHECK(std::in_range<int>(extent), "a matrix extent of ", extent, " is beyond cuBLAS");
  return static_cast<int>(extent);
}

cublasOperation_t BlasOperation(const GemmInput& input) {
  return input.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

}  // namespace

cudaDataType BlasType(DType dtype) {
  if (dtype == kBFloat16) return CUDA_R_16BF;
  TESSERA_CHECK(dtype == kFloat32, "cuBLAS cannot multiply ", NameOf(dtype));
  return CUDA_R_32F;
}

Blas::~Blas() {
  if (handle_ == nullptr) return;
  if (const cublasStatus_t status = cublasDestroy(handle_); status != CUBLAS_STATUS_SUCCESS) {
    std::fprintf(stderr, "cuBLAS failed to stop: %s\n", cublasGetStatusString(status));
  }
}

cublasContext* Blas::Handle() {
  if (handle_ != nullptr) return handle_;
  CheckBlas(cublasCreate(&handle_), "start");
  CheckBlas(cublasSetStream(handle_, stream_), "take a stream");
  // Otherwise a split-k GEMM may add its partial sums in bf16.
  CheckBlas(cublasSetMathMode(handle_, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
            "set its precision");
  return handle_;
}

void Blas::UseWorkspace(void* data, int64_t bytes) {
  CheckBlas(cublasSetWorkspace(Handle(), data, bytes), "take a workspace");
}

// cuBLAS is column-major, so it sees each matrix transposed, and is asked for c' = b' a'.
void Blas::Multiply(const GemmProblem& problem, const GemmInput& a, const GemmInput& b,
                    const GemmOutput& c) {
  const float alpha = problem.scale;
  const float beta = problem.accumulate ? 1 : 0;
  const int m = BlasExtent(problem.m);
  const int n = BlasExtent(problem.n);
  const int k = BlasExtent(problem.k);
  const int a_stride = BlasExtent(a.stride);
  const int b_stride = BlasExtent(b.stride);
  const int c_stride = BlasExtent(c.stride);
  if (problem.batch == 1) {
    CheckBlas(
        cublasGemmEx(Handle(), BlasOperation(b), BlasOperation(a), n, m, k, &alpha, b.data,
                     BlasType(b.dtype), b_stride, a.data, BlasType(a.dtype), a_stride, &beta,
                     c.data, BlasType(c.dtype), c_stride, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
        "multiply");
    return;
  }
  CheckBlas(cublasGemmStridedBatchedEx(
                Handle(), BlasOperation(b), BlasOperation(a), n, m, k, &alpha, b.data,
                BlasType(b.dtype), b_stride, b.batch_stride, a.data, BlasType(a.dtype), a_stride,
                a.batch_stride, &beta, c.data, BlasType(c.dtype), c_stride, c.batch_stride,
                BlasExtent(problem.batch), CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
            "multiply a batch");
}

void Blas::MultiplyThroughPointers(const GemmProblem& problem, const GemmInput& a,
                                   const GemmInput& b, const GemmOutput& c) {
  const float alpha = problem.scale;
  const float beta = problem.accumulate ? 1 : 0;
  CheckBlas(cublasGemmBatchedEx(
                Handle(), BlasOperation(b), BlasOperation(a), BlasExtent(problem.n),
                BlasExtent(problem.m), BlasExtent(problem.k), &alpha,
                static_cast<const void* const*>(b.data), BlasType(b.dtype), BlasExtent(b.stride),
                static_cast<const void* const*>(a.data), BlasType(a.dtype), BlasExtent(a.stride),
                &beta, static_cast<void* const*>(c.data), BlasType(c.dtype), BlasExtent(c.stride),
                BlasExtent(problem.batch), CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
            "multiply a batch");
}

}  // namespace tessera::cuda
