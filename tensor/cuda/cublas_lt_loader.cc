// The cuBLASLt functions that Tessera calls, each forwarding to the library.
#include <cublasLt.h>

#include <string>

#include "tessera/tensor/cuda/shared_library.h"

namespace {

const tessera::cuda::SharedLibrary& CublasLt() {
  static const tessera::cuda::SharedLibrary library(
      "libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR), TESSERA_TOOLKIT_FOLDER);
  return library;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  TESSERA_FORWARD(CublasLt(), cublasStatus_t, handle);
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  TESSERA_FORWARD(CublasLt(), cublasStatus_t, handle);
}

const char* cublasLtGetStatusString(cublasStatus_t status) {
  TESSERA_FORWARD(CublasLt(), const char*, status);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t compute_type, cudaDataType scale_type) {
  TESSERA_FORWARD(CublasLt(), cublasStatus_t, operation, compute_type, scale_type);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  TESSERA_FORWARD(CublasLt(), cublasStatus_t, operation);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t bytes) {
  TESSERA_FORWARD(CublasLt(), cublasStatus_t, operation, name, value, bytes);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t stride) {
  TESSERA_FORWARD(CublasLt(), cublasStatus_t, layout, type, rows, columns, stride);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  TESSERA_FORWARD(CublasLt(), cublasStatus_t, layout);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  TESSERA_FORWARD(CublasLt(), cublasStatus_t, preference);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  TESSERA_FORWARD(CublasLt(), cublasStatus_t, preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void* value, size_t bytes) {
  TESSERA_FORWARD(CublasLt(), cublasStatus_t, preference, name, value, bytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t* found, int* count) {
  TESSERA_FORWARD(CublasLt(), cublasStatus_t, handle, operation, a, b, c, d, preference, wanted,
                  found, count);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  TESSERA_FORWARD(CublasLt(), cublasStatus_t, handle, operation, alpha, a, a_layout, b, b_layout,
                  beta, c, c_layout, d, d_layout, algorithm, workspace, workspace_bytes, stream);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
