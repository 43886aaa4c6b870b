#pragma once

// A `__shared__` variable is a static one, as only one block runs at a time. The tag puts a word
// into its symbol by which it can be found; a section of its own would do, but GCC ignores that in
// templates.
#define TESSERA_EMULATED_SHARED __attribute__((used, abi_tag("emulated_shared"))) static

namespace tessera::emulator {

// Fills the `__shared__` variables of all kernels with NaN.
void PoisonSharedMemory();

}  // namespace tessera::emulator
