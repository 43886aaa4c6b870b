#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "tessera/tensor/dtype.h"
#include "tessera/tensor/shape.h"

namespace tessera {

// One of the named tensors that make a sample.
struct Field {
  std::string name;
  Shape shape;
  DType dtype = kFloat32;

  int64_t bytes() const { return shape.elements() * SizeOf(dtype); }
};

// Samples that can be read in any order. It must be the same on all ranks.
class DataSource {
 public:
  virtual ~DataSource() = default;

  virtual int64_t size() const = 0;
  virtual std::vector<Field> fields() const = 0;
  // Writes each field of sample `index` to its place in `outputs`.
  virtual absl::Status Read(int64_t index, std::span<void* const> outputs) const = 0;
};

}  // namespace tessera
