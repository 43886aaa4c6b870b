// Blocking transfers between tensors and ordinary host memory, for set-up, tests and debugging.
// Each waits for the compute stream of the tensor's device, so none belongs in a training step.
#pragma once

#include <iosfwd>
#include <span>
#include <vector>

#include "tessera/tensor/tensor.h"

namespace tessera {

// `source` and `destination` hold `tensor.bytes()` bytes.
void UploadBytes(const void* source, const Tensor& tensor);
void DownloadBytes(const Tensor& tensor, void* destination);

// A new tensor with these values, rounded if `dtype` is bf16.
Tensor FromFloats(Device& device, std::span<const float> values, const Shape& shape,
                  DType dtype = kFloat32);
Tensor FromIntegers(Device& device, std::span<const int32_t> values, const Shape& shape);

// The elements of an fp32 or bf16 tensor.
std::vector<float> ToFloats(const Tensor& tensor);
// The elements of an integer tensor.
std::vector<int64_t> ToIntegers(const Tensor& tensor);

// Prints the dtype, shape and values. Long dimensions show only their first and last entries.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace tessera
