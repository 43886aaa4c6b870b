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

// Sums two values at a time, again and again, with one barrier each time: it uses two buffers in
// turn, so a thread that is ahead never overwrites what another still reads.
class PairSummer {
 public:
  __device__ float2 OverBlock(float2 values) {
    __shared__ std::array<std::array<float2, kWarpThreads>, 2> of_warps;
    values = {WarpSum(values.x), WarpSum(values.y)};
    if (blockDim.x == kWarpThreads) return values;
    auto& buffer = of_warps[turn_ ^= 1];
    const unsigned lane = threadIdx.x % kWarpThreads;
    if (lane == 0) buffer[threadIdx.x / kWarpThreads] = values;
    __syncthreads();
    values = lane < blockDim.x / kWarpThreads ? buffer[lane] : float2{};
    return {WarpSum(values.x), WarpSum(values.y)};
  }

 private:
  int turn_ = 0;
};

}  // namespace tessera::cuda
