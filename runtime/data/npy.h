#pragma once

#include <vector>

#include "tessera/tensor/io/file.h"

namespace tessera {

// Of a NumPy array of little-endian integers in row-major order.
struct NpyHeader {
  int64_t offset = 0;  // Of the first element.
  int width = 0;       // Of each, in bytes.
  bool is_signed = false;
  std::vector<int64_t> shape;
  int64_t elements = 1;
};

// Refuses any other array, a header above 64 KiB, and a file that has not exactly its elements.
absl::StatusOr<NpyHeader> ReadNpyHeader(const File& file);

}  // namespace tessera
