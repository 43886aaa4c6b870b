#pragma once

#include <cuda_runtime_api.h>

#include "tessera/tensor/cuda/blas.h"
#include "tessera/tensor/kernel.h"

namespace tessera::cuda {

// What `KernelContext::native` points to in the tasks of a CUDA queue, which owns it.
struct NativeContext {
  cudaStream_t stream;
  Blas* blas;
};

cudaStream_t StreamOf(const KernelContext& context);

inline Blas& BlasOf(const KernelContext& context) {
  return *static_cast<const NativeContext*>(context.native)->blas;
}

}  // namespace tessera::cuda
