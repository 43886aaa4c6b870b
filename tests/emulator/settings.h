#pragma once

#include <cstddef>
#include <cstdint>

namespace tessera::emulator {

// From the environment, which is read once.
struct Settings {
  int gpus = 0;  // None means that there is no driver.
  size_t memory_bytes = 0;
  uint64_t seed = 0;
};

const Settings& GetSettings();

}  // namespace tessera::emulator
