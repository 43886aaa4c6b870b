// How much of each GPU's memory is taken. Any thread may call these functions.
#pragma once

#include <cstddef>

namespace tessera::emulator {

// False, with nothing taken, if the GPU has less than `bytes` free.
bool TakeCapacity(int gpu, size_t bytes);
void ReturnCapacity(int gpu, size_t bytes);

// This process's allocations and its context.
size_t ProcessBytes(int gpu);
// The memory that no process is using.
size_t FreeBytes(int gpu);

}  // namespace tessera::emulator
