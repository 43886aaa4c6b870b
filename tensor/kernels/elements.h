// How the kernels for any dtype and dimension read and write their operands.
#pragma once

#include <cmath>
#include <type_traits>

#include "tessera/tensor/kernel.h"

namespace tessera::kernels {

// The elements of an operand, whatever its dtype.
class Elements {
 public:
  explicit Elements(const In& in) : data_(const_cast<void*>(in.data())), dtype_(in.dtype()) {}
  explicit Elements(const Out& out) : data_(out.data()), dtype_(out.dtype()) {}

  template <typename Real>
  TESSERA_HOST_DEVICE Real Get(int64_t i, Real otherwise = 0) const {
    if (data_ == nullptr) return otherwise;
    switch (dtype_) {
      case kFloat32: return static_cast<Real>(At<float>(i));
      case kBFloat16: return static_cast<Real>(static_cast<float>(At<BFloat16>(i)));
      case kInt32: return static_cast<Real>(At<int32_t>(i));
      case kInt64: return static_cast<Real>(At<int64_t>(i));
      case kUInt8: break;
    }
    return At<uint8_t>(i);
  }

  template <typename Real>
  TESSERA_HOST_DEVICE void Set(int64_t i, Real value) const {
    const auto whole = [&]() -> int64_t {
      if constexpr (std::is_integral_v<Real>) {
        return value;
      } else {
        return fabs(value) < Real{0x1p63} ? static_cast<int64_t>(value) : 0;
      }
    };
    switch (dtype_) {
      case kFloat32: At<float>(i) = static_cast<float>(value); break;
      case kBFloat16: At<BFloat16>(i) = BFloat16(static_cast<float>(value)); break;
      case kInt32: At<int32_t>(i) = static_cast<int32_t>(whole()); break;
      case kInt64: At<int64_t>(i) = whole(); break;
      case kUInt8: At<uint8_t>(i) = static_cast<uint8_t>(whole()); break;
    }
  }

 private:
  template <typename T>
  TESSERA_HOST_DEVICE T& At(int64_t i) const {
    return static_cast<T*>(data_)[i];
  }

  void* data_;
  DType dtype_;
};

// An operand of [outer, length, inner], as outer * inner lines.
struct Lines {
  template <typename Mode>
  explicit Lines(const Mode& operand)
      : elements(operand), length(operand.shape()[1]), inner(operand.shape()[2]) {}

  static int64_t CountIn(const Operand& operand) { return operand.shape()[0] * operand.shape()[2]; }
  TESSERA_HOST_DEVICE int64_t LineOf(int64_t element) const {
    return element / (length * inner) * inner + element % inner;
  }
  TESSERA_HOST_DEVICE int64_t At(int64_t line, int64_t j) const {
    return (line / inner * length + j) * inner + line % inner;
  }
  template <typename Real>
  TESSERA_HOST_DEVICE Real Get(int64_t line, int64_t j) const {
    return elements.Get<Real>(At(line, j));
  }
  template <typename Real>
  TESSERA_HOST_DEVICE void Set(int64_t line, int64_t j, Real value) const {
    elements.Set(At(line, j), value);
  }

  Elements elements;
  int64_t length;
  int64_t inner;
};

}  // namespace tessera::kernels
