#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tessera/tensor/dtype.h"
#include "tessera/tensor/io/file.h"
#include "tessera/tensor/shape.h"

namespace tessera {

// A tensor in a safetensors file, whose data has not been read yet.
struct StoredTensor {
  std::shared_ptr<File> file;
  int64_t offset = 0;  // In the file.
  std::string dtype;   // As the format spells it: "F32", "BF16".
  std::vector<int64_t> extents;

  // Whether it is F64, F32, F16 or BF16.
  bool is_floating() const;
  // Reads the elements of a floating tensor from `first` on.
  absl::Status Read(int64_t first, std::span<float> values) const;
};

struct TensorHeading {
  std::string name;
  std::string dtype;  // As the format spells it.
  Shape shape;
  int64_t bytes = 0;
};

// The format's spelling of a dtype.
const char* StoredName(DType dtype);

// The header for a file that stores these tensors' bytes in this order, without gaps.
std::string SafetensorsHeader(std::span<const TensorHeading> tensors);

// Reads the header, of at most 100 MB, and checks that each floating tensor fits within the file.
absl::StatusOr<std::map<std::string, StoredTensor>> OpenSafetensors(
    const std::filesystem::path& path);

}  // namespace tessera
