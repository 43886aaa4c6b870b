// cuBLAS: its handle, and the validation of a GEMM's arguments.
#include <cublas_v2.h>

#include <algorithm>

#include "tessera/tests/emulator/cuda_context.h"
#include "tessera/tests/emulator/gemm_call.h"
#include "tessera/tests/emulator/injected_faults.h"

struct cublasContext {
  int gpu = 0;
  cudaStream_t stream = nullptr;
  const void* workspace = nullptr;
  size_t workspace_bytes = 0;
  bool workspace_unused = false;  // No GEMM has used it yet.
};

namespace tessera::emulator {
namespace {

template <typename Submit>
cublasStatus_t SubmitWithHandle(cublasContext& handle, Submit submit, const Gemm& gemm) {
  Stream& stream = StreamOf(handle.stream);
  if (stream.gpu != handle.gpu || CurrentGpu() != handle.gpu) {
    Fault("a cuBLAS handle of GPU ", handle.gpu, " was used with another GPU");
  }
  if (const cublasStatus_t status = CheckLeadingDimensions(gemm)) return status;
  if (gemm.batches == 0 || gemm.d.rows == 0 || gemm.d.columns == 0) return CUBLAS_STATUS_SUCCESS;
  handle.workspace_unused = false;
  submit(stream, gemm,
         {handle.workspace, handle.workspace_bytes, handle.gpu, "cuBLAS's workspace"});
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

extern "C" {

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  int gpu = 0;
  if (cudaGetDevice(&gpu) != cudaSuccess) return CUBLAS_STATUS_NOT_INITIALIZED;
  *handle = new cublasContext{.gpu = gpu};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  Scheduler::Get().SynchronizeGpu(handle->gpu);
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  if (handle->workspace_unused) Fault("cublasSetStream drops the workspace that was just set");
  *handle = {.gpu = handle->gpu, .stream = stream};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  if (!IsAlignedTo(workspace, LibraryWorkspace::kAlignedTo)) {
    return Refuse(CUBLAS_STATUS_INVALID_VALUE, "cuBLAS's workspace is not aligned to 256 bytes");
  }
  handle->workspace = workspace;
  handle->workspace_bytes = bytes;
  handle->workspace_unused = bytes > 0;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t /*handle*/, cublasMath_t mode) {
  const int precision = mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
  if (precision != CUBLAS_DEFAULT_MATH && precision != CUBLAS_PEDANTIC_MATH) {
    Fault("cuBLAS's math mode ", precision, " is not emulated");
  }
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasGetStatusString(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "not initialized";
    case CUBLAS_STATUS_INVALID_VALUE: return "invalid value";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "not supported";
    default: return "a status that the emulator never returns";
  }
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation, int m,
    int n, int k, const void* alpha, const void* a, cudaDataType a_type, int lda,
    long long a_stride, const void* b, cudaDataType b_type, int ldb, long long b_stride,
    const void* beta, void* c, cudaDataType c_type, int ldc, long long c_stride, int batches,
    cublasComputeType_t compute, cublasGemmAlgo_t /*algorithm*/) {
  if (std::min({m, n, k, batches}) < 0) {
    return Refuse(CUBLAS_STATUS_INVALID_VALUE, "a GEMM has a negative size");
  }
  if (const cublasStatus_t status = CheckGemmTypes(a_type, b_type, c_type, compute)) return status;
  const Matrices result = AsStored(c, c_type, CUBLAS_OP_N, m, n, ldc, c_stride);
  return SubmitWithHandle(*handle, SubmitGemm,
                          {.a = AsStored(a, a_type, a_operation, m, k, lda, a_stride),
                           .b = AsStored(b, b_type, b_operation, k, n, ldb, b_stride),
                           .c = result,
                           .d = result,
                           .batches = batches,
                           .alpha = *static_cast<const float*>(alpha),
                           .beta = *static_cast<const float*>(beta)});
}

cublasStatus_t cublasGemmBatchedEx(cublasHandle_t handle, cublasOperation_t a_operation,
                                   cublasOperation_t b_operation, int m, int n, int k,
                                   const void* alpha, const void* const* a, cudaDataType a_type,
                                   int lda, const void* const* b, cudaDataType b_type, int ldb,
                                   const void* beta, void* const* c, cudaDataType c_type, int ldc,
                                   int batches, cublasComputeType_t compute,
                                   cublasGemmAlgo_t /*algorithm*/) {
  if (IsInjected(InjectedFault::kBatchedGemmRefuses)) return CUBLAS_STATUS_NOT_SUPPORTED;
  if (std::min({m, n, k, batches}) < 0) {
    return Refuse(CUBLAS_STATUS_INVALID_VALUE, "a GEMM has a negative size");
  }
  if (const cublasStatus_t status = CheckGemmTypes(a_type, b_type, c_type, compute)) return status;
  const Matrices result = AsStored(static_cast<const void*>(c), c_type, CUBLAS_OP_N, m, n, ldc);
  return SubmitWithHandle(
      *handle, SubmitGemmThroughPointers,
      {.a = AsStored(static_cast<const void*>(a), a_type, a_operation, m, k, lda),
       .b = AsStored(static_cast<const void*>(b), b_type, b_operation, k, n, ldb),
       .c = result,
       .d = result,
       .batches = batches,
       .alpha = *static_cast<const float*>(alpha),
       .beta = *static_cast<const float*>(beta),
       .error_factor = ErrorFactor(InjectedFault::kWrongBatchedGemm)});
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_operation,
                            cublasOperation_t b_operation, int m, int n, int k, const void* alpha,
                            const void* a, cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const void* beta, void* c,
                            cudaDataType c_type, int ldc, cublasComputeType_t compute,
                            cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, a_operation, b_operation, m, n, k, alpha, a, a_type,
                                    lda, 0, b, b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, compute,
                                    algorithm);
}

}  // extern "C"
}  // namespace tessera::emulator
