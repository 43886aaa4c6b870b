// Counter-based randomness: a value depends on a key and on its own global position, never on which
// rank or thread computes it.
#pragma once

#include <cstdint>
#include <string_view>

#include "tessera/tensor/kernel.h"

namespace tessera::kernels {

// Derives an independent key from `key` and `counter`, with SplitMix64's mixing function.
TESSERA_HOST_DEVICE constexpr uint64_t Mix(uint64_t key, uint64_t counter) {
  uint64_t x = key + (counter + 1) * 0x9e3779b97f4a7c15ULL;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

constexpr uint64_t Mix(uint64_t key, std::string_view text) {
  for (const char character : text) key = Mix(key, static_cast<unsigned char>(character));
  return key;
}

// A value in (0, 1) from the low 23 of `bits`.
TESSERA_HOST_DEVICE constexpr float UnitInterval(uint64_t bits) {
  return (static_cast<float>(static_cast<int32_t>(bits & 0x7fffffU)) + 0.5F) * 0x1p-23F;
}

// Which elements dropout keeps. It sees a sample as rows and columns.
struct DropoutMask {
  float probability = 0;  // Of dropping; below 1.
  uint64_t key = 0;
  int64_t first_sample = 0;  // The global index of this batch's sample 0.
  // A rank may hold part of each sample: the columns from `first_column` on, and the rows from
  // `first_row` on, with `gap` rows missing before its row `gap_row`.
  int64_t first_row = 0;
  int64_t gap_row = 0;
  int64_t gap = 0;
  uint32_t first_column = 0;

  TESSERA_HOST_DEVICE uint64_t RowKey(int64_t sample, int64_t row) const {
    return Mix(Mix(key, first_sample + sample), first_row + row + (row < gap_row ? 0 : gap));
  }

  // 0 for a dropped element, and 1 / (1 - probability) for a kept one. It keeps to 32-bit
  // arithmetic, which vectorises.
  TESSERA_HOST_DEVICE float Factor(uint64_t row_key, uint32_t column) const {
    uint32_t x = (first_column + column) * 0x9e3779b9U + static_cast<uint32_t>(row_key);
    x = (x ^ (x >> 16)) * 0x85ebca6bU + static_cast<uint32_t>(row_key >> 32);
    x = (x ^ (x >> 13)) * 0xc2b2ae35U;
    return UnitInterval((x ^ (x >> 16)) >> 9) < probability ? 0.0F : 1.0F / (1.0F - probability);
  }
};

// y = x * mask.Factor(mask.RowKey(sample, row), column). Backward uses the same kernel.
struct Dropout {
  In x;   // [samples, rows, columns].
  Out y;  // Like x, and may alias it.
  DropoutMask mask;
  TESSERA_KERNEL(Dropout, x, y);
};

enum class Distribution : uint8_t { kNormal, kUniform };

// With bits = Mix(key, first_index + i), u = UnitInterval(bits) and v = UnitInterval(bits >> 32),
// out[i] = scale * StandardNormal(u, v) or scale * SymmetricUniform(u), from random_math.inc.
struct FillRandom {
  Out out;  // fp32.
  Distribution distribution = Distribution::kNormal;
  float scale = 1;
  uint64_t key = 0;
  int64_t first_index = 0;
  TESSERA_KERNEL(FillRandom, out);
};

}  // namespace tessera::kernels
