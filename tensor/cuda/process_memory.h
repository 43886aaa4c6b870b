#pragma once

#include <cstdint>
#include <optional>

namespace tessera::cuda {

// All that this process has of a GPU's memory, by NVML. Nothing if that is missing or does not know
// the process, as in a container with process ids of its own.
std::optional<int64_t> ProcessBytes(int gpu);

}  // namespace tessera::cuda
