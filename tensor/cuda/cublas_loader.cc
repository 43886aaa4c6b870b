// The cuBLAS functions that Tessera calls, each forwarding to the library.
#include <cublas_v2.h>

#include <string>

#include "tessera/tensor/cuda/shared_library.h"

namespace {

const tessera::cuda::SharedLibrary& Cublas() {
  static const tessera::cuda::SharedLibrary library(
      "libcublas.so." + std::to_string(CUBLAS_VER_MAJOR), TESSERA_TOOLKIT_FOLDER);
  return library;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  TESSERA_FORWARD(Cublas(), cublasStatus_t, handle);
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  TESSERA_FORWARD(Cublas(), cublasStatus_t, handle);
}

const char* cublasGetStatusString(cublasStatus_t status) {
  TESSERA_FORWARD(Cublas(), const char*, status);
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  TESSERA_FORWARD(Cublas(), cublasStatus_t, handle, stream);
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  TESSERA_FORWARD(Cublas(), cublasStatus_t, handle, mode);
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  TESSERA_FORWARD(Cublas(), cublasStatus_t, handle, workspace, bytes);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_operation,
                            cublasOperation_t b_operation, int m, int n, int k, const void* alpha,
                            const void* a, cudaDataType a_type, int a_stride, const void* b,
                            cudaDataType b_type, int b_stride, const void* beta, void* c,
                            cudaDataType c_type, int c_stride, cublasComputeType_t compute_type,
                            cublasGemmAlgo_t algorithm) {
  TESSERA_FORWARD(Cublas(), cublasStatus_t, handle, a_operation, b_operation, m, n, k, alpha, a,
                  a_type, a_stride, b, b_type, b_stride, beta, c, c_type, c_stride, compute_type,
                  algorithm);
}

cublasStatus_t cublasGemmBatchedEx(cublasHandle_t handle, cublasOperation_t a_operation,
                                   cublasOperation_t b_operation, int m, int n, int k,
                                   const void* alpha, const void* const* a, cudaDataType a_type,
                                   int a_stride, const void* const* b, cudaDataType b_type,
                                   int b_stride, const void* beta, void* const* c,
                                   cudaDataType c_type, int c_stride, int batch,
                                   cublasComputeType_t compute_type, cublasGemmAlgo_t algorithm) {
  TESSERA_FORWARD(Cublas(), cublasStatus_t, handle, a_operation, b_operation, m, n, k, alpha, a,
                  a_type, a_stride, b, b_type, b_stride, beta, c, c_type, c_stride, batch,
                  compute_type, algorithm);
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation, int m,
    int n, int k, const void* alpha, const void* a, cudaDataType a_type, int a_stride,
    long long a_batch_stride, const void* b, cudaDataType b_type, int b_stride,
    long long b_batch_stride, const void* beta, void* c, cudaDataType c_type, int c_stride,
    long long c_batch_stride, int batch, cublasComputeType_t compute_type,
    cublasGemmAlgo_t algorithm) {
  TESSERA_FORWARD(Cublas(), cublasStatus_t, handle, a_operation, b_operation, m, n, k, alpha, a,
                  a_type, a_stride, a_batch_stride, b, b_type, b_stride, b_batch_stride, beta, c,
                  c_type, c_stride, c_batch_stride, batch, compute_type, algorithm);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
