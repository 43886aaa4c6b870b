// The threads of one block, and their synchronization points. For the device's thread only.
#pragma once

#include <vector_types.h>

#include <cstdint>
#include <functional>
#include <source_location>

namespace tessera::emulator {

inline constexpr int kWarpLanes = 32;
inline constexpr int kMostBlockThreads = 1024;

// What the running thread knows as threadIdx, blockIdx, blockDim and gridDim.
struct Coordinates {
  uint3 thread;
  uint3 block;
  dim3 block_size;
  dim3 grid_size;
};
inline constinit Coordinates coordinates = {};

// Calls `kernel` for each thread of the block that `coordinates` names. A warp runs as far as it
// can before the next one starts, which is the order most likely to expose a missing barrier.
// Returns whether any threads synchronized.
bool RunBlock(const std::function<void()>& kernel, bool descending);

// Waits for the whole block, and returns how many of its threads passed true.
int MeetBlock(bool vote, std::source_location where);

enum class WarpOperation : uint8_t {
  kShuffle,  // Returns the value of lane `source`, or poison if that lane is not in the mask.
  kBallot,   // Returns a bit for each lane whose value is not zero.
  kSynchronize,
};

// Waits for the lanes in `mask`.
uint64_t MeetWarp(WarpOperation operation, uint32_t mask, uint64_t value, int source,
                  std::source_location where);

int CurrentLane();

}  // namespace tessera::emulator
