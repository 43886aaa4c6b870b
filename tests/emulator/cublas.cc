// cuBLAS: its handle, and what it demands of a product's arguments.
#include <cublas_v2.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "tessera/tests/emulator/cuda_context.h"
#include "tessera/tests/emulator/gemm.h"
#include "tessera/tests/emulator/memory.h"

struct cublasContext {
  int gpu = 0;
  cudaStream_t stream = nullptr;
  const void* workspace = nullptr;
  size_t workspace_bytes = 0;
  bool workspace_unused = false;  // No product has been given it yet.
};

namespace tessera::emulator {
namespace {

// A product may write anywhere in its workspace. Spoiling the start shows who else relies on it.
constexpr size_t kSpoiledWorkspaceBytes = 4096;

bool TypesAreSupported(cudaDataType a, cudaDataType b, cudaDataType c,
                       cublasComputeType_t compute) {
  return (compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_PEDANTIC) && a == b &&
         (a == CUDA_R_32F || a == CUDA_R_16BF) && (c == a || c == CUDA_R_32F);
}

// `rows` and `columns` are those of op(matrix).
Matrices AsStored(const void* address, cudaDataType type, cublasOperation_t operation, int rows,
                  int columns, int leading, int64_t stride) {
  const bool transposed = operation != CUBLAS_OP_N;
  return {.data = static_cast<std::byte*>(const_cast<void*>(address)),
          .dtype = type == CUDA_R_16BF ? kBFloat16 : kFloat32,
          .rows = transposed ? columns : rows,
          .columns = transposed ? rows : columns,
          .leading = leading,
          .stride = stride,
          .transposed = transposed};
}

// Batches may interleave, as the heads of one matrix do, without sharing an element.
bool BatchesOverlap(const Matrices& c, int64_t batches) {
  for (int64_t apart = 1; apart < batches; ++apart) {
    const int64_t columns = apart * c.stride / c.leading;
    const int64_t rows = apart * c.stride % c.leading;
    if (columns < c.columns && rows < c.rows) return true;
    if (columns + 1 < c.columns && c.leading - rows < c.rows) return true;
  }
  return false;
}

void ResolveOperand(Matrices& matrices, int64_t batches, int gpu, const char* name) {
  if (matrices.rows == 0 || matrices.columns == 0) return;
  if (matrices.stride < 0) Fault(name, " has a negative stride, which is not emulated");
  if (reinterpret_cast<uintptr_t>(matrices.data) % SizeOf(matrices.dtype) != 0) {
    Fault(name, " is not aligned to its elements");
  }
  const int64_t elements =
      (batches - 1) * matrices.stride + (matrices.columns - 1) * matrices.leading + matrices.rows;
  matrices.data = Resolve(matrices.data, elements * SizeOf(matrices.dtype), gpu, name);
}

cublasStatus_t SubmitGemm(cublasContext& handle, Gemm gemm) {
  Stream& stream = StreamOf(handle.stream);
  if (stream.gpu != handle.gpu || CurrentGpu() != handle.gpu) {
    Fault("a cuBLAS handle of GPU ", handle.gpu, " was used with another GPU");
  }
  for (const auto& [matrices, name] :
       {std::pair(gemm.a, "lda"), {gemm.b, "ldb"}, {gemm.c, "ldc"}}) {
    if (matrices.leading < std::max<int64_t>(1, matrices.rows)) {
      return Refuse(CUBLAS_STATUS_INVALID_VALUE, name, " is ", matrices.leading,
                    ", but the matrix has ", matrices.rows, " rows");
    }
  }
  if (gemm.batches == 0 || gemm.c.rows == 0 || gemm.c.columns == 0) return CUBLAS_STATUS_SUCCESS;
  ResolveOperand(gemm.a, gemm.batches, handle.gpu, "a product's A");
  ResolveOperand(gemm.b, gemm.batches, handle.gpu, "a product's B");
  ResolveOperand(gemm.c, gemm.batches, handle.gpu, "a product's C");
  if (BatchesOverlap(gemm.c, gemm.batches)) Fault("the batches of a product's C overlap");
  if (gemm.c.data == gemm.a.data || gemm.c.data == gemm.b.data) {
    Fault("a product's C is also one of its inputs");
  }
  const std::span spoiled(
      Resolve(handle.workspace, handle.workspace_bytes, handle.gpu, "cuBLAS's workspace"),
      std::min(handle.workspace_bytes, kSpoiledWorkspaceBytes));
  handle.workspace_unused = false;
  Scheduler::Get().Submit(stream, [gemm, spoiled] {
    std::ranges::fill(spoiled, std::byte{kPoison});
    RunGemm(gemm);
  });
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
  if (reinterpret_cast<uintptr_t>(workspace) % 256 != 0) {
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
    return Refuse(CUBLAS_STATUS_INVALID_VALUE, "a product has a negative size");
  }
  if (!TypesAreSupported(a_type, b_type, c_type, compute)) {
    return Refuse(CUBLAS_STATUS_NOT_SUPPORTED,
                  "A and B must both be fp32 or bf16, C the same or fp32, and the sums fp32");
  }
  return SubmitGemm(*handle, {.a = AsStored(a, a_type, a_operation, m, k, lda, a_stride),
                              .b = AsStored(b, b_type, b_operation, k, n, ldb, b_stride),
                              .c = AsStored(c, c_type, CUBLAS_OP_N, m, n, ldc, c_stride),
                              .batches = batches,
                              .alpha = *static_cast<const float*>(alpha),
                              .beta = *static_cast<const float*>(beta)});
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
