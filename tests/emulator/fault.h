// How the emulator objects. What NVIDIA's libraries refuse, it refuses with the same code. What
// they would let pass, to give wrong numbers or to hang, ends the process.
#pragma once

#include <cstdio>
#include <cstdlib>

#include "absl/strings/str_cat.h"

namespace tessera::emulator {

template <typename... Parts>
void Report(const Parts&... parts) {
  std::fputs(absl::StrCat("emulated GPU: ", parts..., "\n").c_str(), stderr);
}

// Returns `code`, having given the reason that a code cannot carry.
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
