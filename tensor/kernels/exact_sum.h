#pragma once

#include <cstdint>

#include "tessera/tensor/arithmetic.h"

namespace tessera::kernels {

// A sum of up to 2^31 floats without rounding, as a fixed-point number that spans their whole
// range. Two of them add word by word as integers, so threads and ranks may combine them in any
// order. In a tensor it is `kWords` int64 values, and all zeros is the empty sum.
struct ExactSum {
  static constexpr int kDigits = 9;           // Digit i counts units of 2^(32 i - 149).
  static constexpr int kWords = kDigits + 1;  // The last word counts infinities and NaNs.

  // Calls `add(word, amount)` for each word that adding `value` changes.
  template <typename AddToWord>
  TESSERA_HOST_DEVICE static void Split(float value, AddToWord add) {
    const uint32_t bits = BitsOf(value);
    const int exponent = static_cast<int>((bits >> 23) & 0xffU);
    if (exponent == 0xff) {
      add(kDigits, int64_t{1});
      return;
    }
    const uint64_t mantissa = (bits & 0x7fffffU) | (exponent == 0 ? 0U : 0x800000U);
    const int shift = exponent == 0 ? 0 : exponent - 1;
    const uint64_t wide = mantissa << (shift % 32);
    const int64_t sign = (bits >> 31) != 0 ? -1 : 1;
    add(shift / 32, sign * static_cast<int64_t>(wide & 0xffffffffU));
    add(shift / 32 + 1, sign * static_cast<int64_t>(wide >> 32));
  }

  TESSERA_HOST_DEVICE void Add(float value) {
    Split(value, [this](int word, int64_t amount) { words[word] += amount; });
  }

  TESSERA_HOST_DEVICE void Add(const ExactSum& other) {
    for (int i = 0; i < kWords; ++i) words[i] += other.words[i];
  }

  // NaN if any term was not finite.
  TESSERA_HOST_DEVICE double Value() const {
    if (words[kDigits] != 0) return FloatFromBits(0x7fc00000U);
    double value = 0;
    for (int i = kDigits - 1; i >= 0; --i) value = value * 0x1p32 + static_cast<double>(words[i]);
    return value * 0x1p-149;
  }

  int64_t words[kWords];  // NOLINT(modernize-avoid-c-arrays): std::array is not for device code.
};

}  // namespace tessera::kernels
