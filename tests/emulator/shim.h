// Included ahead of every .cu file, so that a C++ compiler takes it unchanged. The toolkit's
// headers already reduce `__global__` and its like to nothing; this adds what only nvcc has built
// in.
#pragma once

#include "tessera/tests/emulator/shared_memory.h"

#define __shared__ TESSERA_EMULATED_SHARED
#define __launch_bounds__(...)

#include <cuda_runtime.h>

#include "tessera/tests/emulator/block.h"
#include "tessera/tests/emulator/intrinsics.h"
#include "tessera/tests/emulator/launch.h"
#include "tessera/tests/emulator/warp_intrinsics.h"

#define cudaLaunchKernelEx tessera::emulator::LaunchKernelEx

inline constexpr const uint3& threadIdx = tessera::emulator::coordinates.thread;
inline constexpr const uint3& blockIdx = tessera::emulator::coordinates.block;
inline constexpr const dim3& blockDim = tessera::emulator::coordinates.block_size;
inline constexpr const dim3& gridDim = tessera::emulator::coordinates.grid_size;
inline constexpr int warpSize = tessera::emulator::kWarpLanes;
