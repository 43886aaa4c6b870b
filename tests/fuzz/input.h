#pragma once

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace tessera::testing {

// Writes a fuzzer's input to a file of this name, in a folder of the process's own.
inline std::filesystem::path AsFile(const std::string& name, std::string_view bytes) {
  static const std::filesystem::path kFolder = [] {
    std::string pattern = std::filesystem::temp_directory_path() / "fuzz-XXXXXX";
    return std::string(mkdtemp(pattern.data()));
  }();
  std::ofstream(kFolder / name, std::ios::binary) << bytes;
  return kFolder / name;
}

inline std::string_view AsText(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

}  // namespace tessera::testing
