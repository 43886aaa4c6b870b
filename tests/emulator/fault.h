// How the emulator reports misuse. A call that NVIDIA's libraries reject returns the same error
// code. One that they would accept, only to give wrong numbers or hang, ends the process.
#pragma once

#include <cstdio>
#include <cstdlib>

#include "absl/strings/str_cat.h"

namespace tessera::emulator {

template <typename... Parts>
void Report(const Parts&... parts) {
  std::fputs(absl::StrCat("emulated GPU: ", parts..., "\n").c_str(), stderr);
}

// Prints the reason, which an error code cannot carry, and returns `code`.
template <typename Code, typename... Parts>
Code Refuse(Code code, const Parts&... parts) {
  Report(parts...);
  return code;
}

template <typename... Parts>
[[noreturn]] void Fault(const Parts&... parts) {
  Report(parts...);
  std::abort();
}

}  // namespace tessera::emulator
