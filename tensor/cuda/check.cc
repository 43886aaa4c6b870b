#include "tessera/tensor/cuda/check.h"

#include <atomic>
#include <cstdio>

#include "tessera/tensor/error.h"

namespace tessera::cuda {

void Check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  Throw("CUDA failed to ", action, ": ", cudaGetErrorString(status), " (", cudaGetErrorName(status),
        ")");
}

void Report(cudaError_t status, const char* action) noexcept {
  // At exit the CUDA runtime may unload first, which frees all its resources.
  if (status == cudaSuccess || status == cudaErrorCudartUnloading) return;
  cudaGetLastError();
  static std::atomic_flag reported;
  if (reported.test_and_set()) return;
  std::fprintf(stderr, "CUDA failed to %s: %s\n", action, cudaGetErrorString(status));
}

bool Allocated(cudaError_t status, const char* action) {
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return false;
  }
  Check(status, action);
  return true;
}

}  // namespace tessera::cuda
