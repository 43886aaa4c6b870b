#pragma once

#include <cuda_runtime_api.h>

#include "tessera/tensor/cuda/blas.h"
#include "tessera/tensor/kernel.h"

namespace tessera::cuda {

class BlasLt;
class CudnnConvolution;
class FusedAttention;
class GroupedGemms;

// What `KernelContext::native` points to in the tasks of a CUDA queue, which owns all of it.
struct NativeContext {
  cudaStream_t stream;
  Blas* blas;
  BlasLt* blas_lt;
  FusedAttention* fused_attention;
  CudnnConvolution* cudnn_convolution;
  GroupedGemms* grouped_gemms;
};

inline const NativeContext& NativeOf(const KernelContext& context) {
  return *static_cast<const NativeContext*>(context.native);
}

cudaStream_t StreamOf(const KernelContext& context);

inline Blas& BlasOf(const KernelContext& context) { return *NativeOf(context).blas; }

}  // namespace tessera::cuda
