#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <thread>

namespace tessera::emulator {

// The pause after the `polls`-th unsuccessful poll for a message. MPI can only be polled, and the
// rank that is awaited may need this very core.
inline void BackOff(int64_t polls) {
  constexpr int64_t kYields = 8;
  if (polls <= kYields) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(std::chrono::microseconds(std::min<int64_t>(5 * polls, 1000)));
  }
}

}  // namespace tessera::emulator
