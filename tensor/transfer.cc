#include "tessera/tensor/transfer.h"

#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/launch.h"

namespace tessera {
namespace {

template <typename Element, typename Value>
Tensor FromValues(Device& device, std::span<const Value> values, const Shape& shape) {
  TESSERA_CHECK(std::ssize(values) == shape.elements(), values.size(),
                " values cannot fill a tensor of shape ", shape.ToString());
  const std::vector<Element> elements(values.begin(), values.end());
  Tensor tensor = Tensor::Empty(device, shape, DTypeOf<Element>());
  UploadBytes(elements.data(), tensor);
  return tensor;
}

template <typename Element, typename Value>
std::vector<Value> ToValues(const Tensor& tensor) {
  TESSERA_CHECK(tensor.dtype() == DTypeOf<Element>(), "cannot read ", tensor.Describe(), " as ",
                NameOf(DTypeOf<Value>()));
  std::vector<Element> elements(tensor.elements());
  DownloadBytes(tensor, elements.data());
  return std::vector<Value>(elements.begin(), elements.end());
}

}  // namespace

void UploadBytes(const void* source, const Tensor& tensor) {
  Launch(kernels::Upload{.source = source, .destination = tensor});
  tensor.device().compute().Synchronize("the caller may reuse its buffer");
}

void DownloadBytes(const Tensor& tensor, void* destination) {
  Launch(kernels::Download{.source = tensor, .destination = destination});
  tensor.device().compute().Synchronize("the caller reads its buffer");
}

Tensor FromFloats(Device& device, std::span<const float> values, const Shape& shape, DType dtype) {
  TESSERA_CHECK(IsFloating(dtype), "cannot make a tensor of ", NameOf(dtype), " from floats");
  return dtype == kBFloat16 ? FromValues<BFloat16>(device, values, shape)
                            : FromValues<float>(device, values, shape);
}

Tensor FromIntegers(Device& device, std::span<const int32_t> values, const Shape& shape) {
  return FromValues<int32_t>(device, values, shape);
}

std::vector<float> ToFloats(const Tensor& tensor) {
  return tensor.dtype() == kBFloat16 ? ToValues<BFloat16, float>(tensor)
                                     : ToValues<float, float>(tensor);
}

std::vector<int64_t> ToIntegers(const Tensor& tensor) {
  return tensor.dtype() == kInt32 ? ToValues<int32_t, int64_t>(tensor)
                                  : ToValues<int64_t, int64_t>(tensor);
}

}  // namespace tessera
