#include "tessera/tensor/tensor.h"

#include <utility>

#include "tessera/tensor/error.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/launch.h"

namespace tessera {

Tensor::Tensor(std::shared_ptr<Storage> storage, int64_t byte_offset, const Shape& shape,
               DType dtype)
    : storage_(std::move(storage)), byte_offset_(byte_offset), shape_(shape), dtype_(dtype) {
  TESSERA_CHECK(storage_ != nullptr, "an undefined tensor has no views");
  TESSERA_CHECK(byte_offset >= 0 && byte_offset % SizeOf(dtype) == 0 &&
                    byte_offset + bytes() <= storage_->bytes(),
                Describe(), " at byte ", byte_offset, " does not fit a storage of ",
                storage_->bytes(), " bytes");
}

Tensor Tensor::Empty(Device& device, const Shape& shape, DType dtype, MemoryTag tag) {
  auto storage =
      std::make_shared<Storage>(device, shape.elements() * SizeOf(dtype), std::move(tag));
  storage->Allocate();
  return {std::move(storage), 0, shape, dtype};
}

Tensor Tensor::Full(Device& device, const Shape& shape, DType dtype, float value, MemoryTag tag) {
  Tensor tensor = Empty(device, shape, dtype, std::move(tag));
  Launch(kernels::Fill{.out = tensor, .value = value});
  return tensor;
}

Device& Tensor::device() const {
  TESSERA_CHECK(storage_ != nullptr, "the tensor is undefined");
  return storage_->device();
}

Tensor Tensor::Reshape(const Shape& shape) const {
  TESSERA_CHECK(shape.elements() == elements(), "cannot reshape ", Describe(), " to ",
                shape.ToString());
  return {storage_, byte_offset_, shape, dtype_};
}

Tensor Tensor::Narrow(int64_t first, int64_t count) const {
  TESSERA_CHECK(first >= 0 && count >= 0 && first + count <= shape_[0], "cannot take ", count,
                " entries from index ", first, " of ", Describe());
  const int64_t entry_bytes = shape_[0] == 0 ? 0 : bytes() / shape_[0];
  return {storage_, byte_offset_ + first * entry_bytes, shape_.With(0, count), dtype_};
}

std::string Tensor::Describe() const {
  return storage_ == nullptr ? "undefined" : NameOf(dtype_) + shape_.ToString();
}

}  // namespace tessera
