#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "tessera/tensor/arithmetic.h"

namespace tessera {

// IEEE half precision, which only files hold. Conversion rounds to nearest, ties to even.
struct Float16 {
  Float16() = default;
  explicit Float16(float value) {
    const float magnitude = std::abs(value);
    const uint32_t wide = BitsOf(magnitude);
    const uint32_t rounded = (wide + 0xfffU + ((wide >> 13) & 1U)) >> 13;
    const uint32_t finite = magnitude < 0x1p-14F
                                ? static_cast<uint32_t>(std::lrint(magnitude * 0x1p24F))
                                : std::min(rounded - (112U << 10), 0x7c00U);
    bits = static_cast<uint16_t>((std::signbit(value) ? 0x8000U : 0U) |
                                 (std::isnan(value) ? 0x7e00U : finite));
  }
  explicit operator float() const {
    const int exponent = (bits >> 10) & 0x1f;
    const int mantissa = bits & 0x3ff;
    // Moved into the fields of a float, the exponent needs only its bias changed.
    const float finite = exponent == 0
                             ? static_cast<float>(mantissa) * 0x1p-24F
                             : FloatFromBits(static_cast<uint32_t>(bits & 0x7fff) << 13) * 0x1p112F;
    const float magnitude = exponent < 0x1f ? finite : mantissa == 0 ? INFINITY : NAN;
    return (bits & 0x8000) != 0 ? -magnitude : magnitude;
  }

  uint16_t bits;
};

}  // namespace tessera
