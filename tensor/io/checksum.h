#pragma once

#include <string>
#include <string_view>

namespace tessera {

inline constexpr size_t kChecksumDigits = 16;

// XXH3's 64 bits, in hexadecimal.
std::string Checksum(std::string_view bytes);

}  // namespace tessera
