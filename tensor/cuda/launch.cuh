// Kernel launch helpers, used by all the tuned CUDA kernels.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "tessera/tensor/cuda/check.h"
#include "tessera/tensor/cuda/context.h"

namespace tessera::cuda {

inline constexpr int kWarpThreads = 32;
inline constexpr int kBlockThreads = 256;  // The default block size.

struct Grid {
  int64_t blocks = 0;
  int threads = kBlockThreads;
};

// For threads that stride over `items` of work, two each.
inline Grid GridFor(int64_t items) { return {.blocks = CeilDiv(items, 2 * kBlockThreads)}; }

// Whole warps, enough for `wanted` threads if `most` allows.
inline int WholeWarps(int64_t wanted, int most) {
  return static_cast<int>(std::clamp<int64_t>(RoundUp(wanted, kWarpThreads), kWarpThreads, most));
}

// An empty grid launches nothing.
template <typename... Parameters, typename... Arguments>
void LaunchKernel(const KernelContext& context, void (*kernel)(Parameters...), Grid grid,
                  const Arguments&... arguments) {
  if (grid.blocks == 0) return;
  if (!std::in_range<int32_t>(grid.blocks)) {
    Check(cudaErrorInvalidConfiguration, "launch 2^31 blocks or more");
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
  config.blockDim = dim3(grid.threads);
  config.stream = StreamOf(context);
  Check(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
}

// A set of threads that share a strided loop, and this thread's rank in it.
struct Team {
  int64_t rank;
  int64_t size;

  __device__ static Team OfBlock() { return {threadIdx.x, blockDim.x}; }
  __device__ static Team OfGrid() {
    return {int64_t{blockIdx.x} * blockDim.x + threadIdx.x, int64_t{gridDim.x} * blockDim.x};
  }

  // Calls `body(i)` for this thread's share of [0, count).
  template <typename Body>
  __device__ void ForEach(int64_t count, Body body) const {
    for (int64_t i = rank; i < count; i += size) body(i);
  }
};

}  // namespace tessera::cuda
