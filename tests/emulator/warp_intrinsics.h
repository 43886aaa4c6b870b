// CUDA's barriers, shuffles and votes. Each knows its place in the source, to name it in a fault.
#pragma once

#include <cstdint>
#include <cstring>
#include <source_location>

#include "tessera/tests/emulator/block.h"

namespace tessera::emulator {

using Where = std::source_location;

// The warp is cut into segments of `width` lanes. `pick` maps a place in a segment to the place to
// read from, and a lane that it sends outside of the segment keeps its own value.
template <typename T, typename Pick>
T Shuffle(unsigned mask, T value, int width, Where where, Pick pick) {
  static_assert(sizeof(T) <= sizeof(uint64_t));
  const int lane = CurrentLane();
  const int place = lane & (width - 1);
  const int picked = pick(place);
  const int source = picked >= 0 && picked < width ? lane - place + picked : lane;
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = MeetWarp(WarpOperation::kShuffle, mask, bits, source, where);
  std::memcpy(static_cast<void*>(&value), &bits, sizeof value);
  return value;
}

}  // namespace tessera::emulator

#define TESSERA_CALLER std::source_location where = std::source_location::current()

inline void __syncthreads(TESSERA_CALLER) { tessera::emulator::MeetBlock(false, where); }

inline int __syncthreads_count(int vote, TESSERA_CALLER) {
  return tessera::emulator::MeetBlock(vote != 0, where);
}

inline int __syncthreads_or(int vote, TESSERA_CALLER) {
  return __syncthreads_count(vote, where) > 0 ? 1 : 0;
}

inline void __syncwarp(unsigned mask = ~0U, TESSERA_CALLER) {
  tessera::emulator::MeetWarp(tessera::emulator::WarpOperation::kSynchronize, mask, 0, 0, where);
}

inline unsigned __ballot_sync(unsigned mask, int vote, TESSERA_CALLER) {
  return tessera::emulator::MeetWarp(tessera::emulator::WarpOperation::kBallot, mask, vote, 0,
                                     where);
}

inline int __any_sync(unsigned mask, int vote, TESSERA_CALLER) {
  return __ballot_sync(mask, vote, where) != 0 ? 1 : 0;
}

inline int __all_sync(unsigned mask, int vote, TESSERA_CALLER) {
  return __ballot_sync(mask, vote, where) == mask ? 1 : 0;
}

template <typename T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32, TESSERA_CALLER) {
  return tessera::emulator::Shuffle(mask, value, width, where,
                                    [=](int /*place*/) { return source & (width - 1); });
}

template <typename T>
T __shfl_up_sync(unsigned mask, T value, int distance, int width = 32, TESSERA_CALLER) {
  return tessera::emulator::Shuffle(mask, value, width, where,
                                    [=](int place) { return place - distance; });
}

template <typename T>
T __shfl_down_sync(unsigned mask, T value, int distance, int width = 32, TESSERA_CALLER) {
  return tessera::emulator::Shuffle(mask, value, width, where,
                                    [=](int place) { return place + distance; });
}

// Unlike the others, this one may read from an earlier segment.
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32, TESSERA_CALLER) {
  return tessera::emulator::Shuffle(mask, value, 32, where, [=](int lane) {
    return (lane ^ flip) <= (lane | (width - 1)) ? lane ^ flip : lane;
  });
}

#undef TESSERA_CALLER
