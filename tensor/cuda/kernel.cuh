// For a kernel's `RunOnCuda`. This is the only installed header with a CUDA type in it.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>

#include "tessera/tensor/error.h"
#include "tessera/tensor/kernel.h"

namespace tessera::cuda {

// The stream on which all of the kernel's work must be queued.
cudaStream_t StreamOf(const KernelContext& context);

namespace internal {

template <typename Body>
__global__ void ForEachKernel(int64_t count, Body body) {
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += threads) body(i);
}

}  // namespace internal

// Queues `body(i)` for each i in [0, count). The body is copied to the GPU.
template <typename Body>
void ForEach(const KernelContext& context, int64_t count, const Body& body) {
  constexpr int kThreads = 256;
  if (count == 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim =
      dim3(static_cast<unsigned>(std::min<int64_t>(CeilDiv(count, kThreads), 1 << 20)));
  config.blockDim = dim3(kThreads);
  config.stream = StreamOf(context);
  const cudaError_t status =
      cudaLaunchKernelEx(&config, internal::ForEachKernel<Body>, count, body);
  TESSERA_CHECK(status == cudaSuccess,
                "CUDA failed to launch a kernel: ", cudaGetErrorString(status));
}

}  // namespace tessera::cuda
