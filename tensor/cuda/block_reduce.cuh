// Reductions among threads, in a fixed order. All threads of the warp or block take part, and all
// get the very same result. A block is made of whole warps.
#pragma once

#include <array>
#include <cmath>

#include "tessera/tensor/cuda/launch.cuh"

namespace tessera::cuda {

template <typename Combine>
__device__ float WarpReduce(float value, Combine combine) {
  for (int distance = kWarpThreads / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xffffffffU, value, distance));
  }
  return value;
}

template <typename Combine>
__device__ float BlockReduce(float value, Combine combine) {
  __shared__ std::array<float, kWarpThreads> of_warps;
  value = WarpReduce(value, combine);
  if (blockDim.x == kWarpThreads) return value;
  if (threadIdx.x % kWarpThreads == 0) of_warps[threadIdx.x / kWarpThreads] = value;
  __syncthreads();
  value = of_warps[0];
  for (unsigned i = 1; i < blockDim.x / kWarpThreads; ++i) value = combine(value, of_warps[i]);
  __syncthreads();  // The next reduction writes the same memory.
  return value;
}

__device__ inline float WarpSum(float value) {
  return WarpReduce(value, [](float a, float b) { return a + b; });
}

__device__ inline float BlockSum(float value) {
  return BlockReduce(value, [](float a, float b) { return a + b; });
}

__device__ inline float BlockMax(float value) {
  return BlockReduce(value, [](float a, float b) { return fmaxf(a, b); });
}

}  // namespace tessera::cuda
