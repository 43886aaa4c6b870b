// Validates and enqueues a GEMM, for both cuBLAS and cuBLASLt.
#pragma once

#include <cublas_v2.h>

#include "tessera/tests/emulator/gemm.h"
#include "tessera/tests/emulator/region.h"
#include "tessera/tests/emulator/scheduler.h"

namespace tessera::emulator {

cublasStatus_t CheckGemmTypes(cudaDataType a, cudaDataType b, cudaDataType result,
                              cublasComputeType_t compute);

// `rows` and `columns` are those of op(matrix).
Matrices AsStored(const void* address, cudaDataType type, cublasOperation_t operation, int64_t rows,
                  int64_t columns, int64_t leading, int64_t stride = 0);

cublasStatus_t CheckLeadingDimensions(const Gemm& gemm);

// Checks the operands, which have the program's addresses, and counts the GEMM. D is not empty.
void SubmitGemm(Stream& stream, Gemm gemm, const LibraryWorkspace& workspace);

// The same, but each operand's `data` is a device array of pointers to its matrices. Those are read
// and checked only when the GEMM runs.
void SubmitGemmThroughPointers(Stream& stream, const Gemm& gemm, const LibraryWorkspace& workspace);

}  // namespace tessera::emulator
