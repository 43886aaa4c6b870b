#pragma once

#include <cstdint>
#include <type_traits>

#include "tessera/tensor/arithmetic.h"
#include "tessera/tensor/error.h"

namespace tessera {

enum class DType : uint8_t { kFloat32, kBFloat16, kInt32, kInt64, kUInt8 };
using enum DType;

// The upper half of a float. Conversion rounds to nearest, ties to even, and keeps NaN a NaN.
struct BFloat16 {
  BFloat16() = default;
  TESSERA_HOST_DEVICE explicit BFloat16(float value) {
    const uint32_t wide = BitsOf(value);
    const bool is_nan = (wide & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<uint16_t>(is_nan ? 0x7fffU : (wide + 0x7fffU + ((wide >> 16) & 1U)) >> 16);
  }
  TESSERA_HOST_DEVICE explicit operator float() const {
    return FloatFromBits(uint32_t{bits} << 16);
  }

  uint16_t bits;
};

constexpr int64_t SizeOf(DType dtype) {
  switch (dtype) {
    case kUInt8: return 1;
    case kBFloat16: return 2;
    case kFloat32:
    case kInt32: return 4;
    case kInt64: return 8;
  }
  return 0;
}

constexpr const char* NameOf(DType dtype) {
  switch (dtype) {
    case kFloat32: return "fp32";
    case kBFloat16: return "bf16";
    case kInt32: return "int32";
    case kInt64: return "int64";
    case kUInt8: return "uint8";
  }
  return "";
}

constexpr bool IsFloating(DType dtype) { return dtype == kFloat32 || dtype == kBFloat16; }

template <typename T>
constexpr DType DTypeOf() {
  if constexpr (std::is_same_v<T, float>) {
    return kFloat32;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return kBFloat16;
  } else if constexpr (std::is_same_v<T, int32_t>) {
    return kInt32;
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return kInt64;
  } else {
    static_assert(std::is_same_v<T, uint8_t>, "no dtype has this element type");
    return kUInt8;
  }
}

// Calls `body(T{})` with the element type of `dtype`. Throws unless that is fp32 or bf16.
template <typename Body>
void WithFloatType(DType dtype, Body&& body) {
  if (dtype == kBFloat16) {
    body(BFloat16{});
  } else {
    TESSERA_CHECK(dtype == kFloat32, "expected fp32 or bf16, not ", NameOf(dtype));
    body(float{});
  }
}

}  // namespace tessera
