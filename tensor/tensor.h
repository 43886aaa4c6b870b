#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "tessera/tensor/device.h"
#include "tessera/tensor/dtype.h"
#include "tessera/tensor/shape.h"
#include "tessera/tensor/storage.h"

namespace tessera {

// A contiguous, row-major view of a storage. Copies share the storage. It has no element access:
// use `Launch`, or the functions in transfer.h.
class Tensor {
 public:
  Tensor() = default;
  Tensor(std::shared_ptr<Storage> storage, int64_t byte_offset, const Shape& shape, DType dtype);

  static Tensor Empty(Device& device, const Shape& shape, DType dtype, MemoryTag tag = {});
  static Tensor Full(Device& device, const Shape& shape, DType dtype, float value,
                     MemoryTag tag = {});
  static Tensor EmptyLike(const Tensor& other) {
    return Empty(other.device(), other.shape(), other.dtype());
  }

  explicit operator bool() const { return storage_ != nullptr; }

  const Shape& shape() const { return shape_; }
  DType dtype() const { return dtype_; }
  int64_t elements() const { return shape_.elements(); }
  int64_t bytes() const { return elements() * SizeOf(dtype_); }
  Device& device() const;
  const std::shared_ptr<Storage>& storage() const { return storage_; }
  int64_t byte_offset() const { return byte_offset_; }

  Tensor Reshape(const Shape& shape) const;
  Tensor Flatten() const { return Reshape({elements()}); }
  Tensor AsMatrix() const { return Reshape({shape_.rows(), shape_.columns()}); }
  // `count` entries of the first dimension, from `first`.
  Tensor Narrow(int64_t first, int64_t count) const;

  // Whether both start at the same place in the same storage.
  bool Aliases(const Tensor& other) const {
    return storage_ == other.storage_ && byte_offset_ == other.byte_offset_;
  }

  // "fp32[4, 8]".
  std::string Describe() const;

 private:
  std::shared_ptr<Storage> storage_;
  int64_t byte_offset_ = 0;
  Shape shape_;
  DType dtype_ = kFloat32;
};

// An output tensor, and whether the result overwrites it or accumulates into it.
struct Destination {
  Tensor tensor;
  bool accumulate = false;
};

}  // namespace tessera
