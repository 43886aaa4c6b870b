// Error handling for CUDA runtime calls. Each function also clears the thread's last error, which
// cuBLAS or NCCL would otherwise mistake for their own.
#pragma once

#include <cuda_runtime_api.h>

namespace tessera::cuda {

// Throws `Error` on failure. `action` completes "CUDA failed to ...".
void Check(cudaError_t status, const char* action);

// For destructors. Prints only the first failure of the process: after a fault, every call fails.
void Report(cudaError_t status, const char* action) noexcept;

// False if an allocation found no memory. Any other failure throws.
bool Allocated(cudaError_t status, const char* action);

}  // namespace tessera::cuda
