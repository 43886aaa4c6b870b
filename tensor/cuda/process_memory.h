#pragma once

#include <cstdint>
#include <optional>

namespace tessera::cuda {

// This process's total memory use on a GPU, from NVML. Returns nullopt if NVML is missing or does
// not list the process, as in a container with its own PID namespace.
std::optional<int64_t> ProcessBytes(int gpu);

}  // namespace tessera::cuda
