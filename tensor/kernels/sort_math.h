// Both devices sort keys that hold an element's value and then its index. No two keys of a line are
// equal, so every method of sorting gives the same, stable, order.
#pragma once

#include <type_traits>

#include "tessera/tensor/kernels/sort.h"

namespace tessera::kernels {

// An unsigned number that orders as the value does.
TESSERA_HOST_DEVICE inline uint32_t OrderedBits(float value) {
  constexpr uint32_t kSign = 0x80000000U;
  const uint32_t bits = BitsOf(value);
  const uint32_t magnitude = bits & ~kSign;
  if (magnitude > 0x7f800000U) return ~0U;  // NaN.
  const uint32_t negative = 0U - (bits >> 31);
  return kSign + ((magnitude ^ negative) - negative);
}
TESSERA_HOST_DEVICE inline uint32_t OrderedBits(BFloat16 value) {
  return OrderedBits(static_cast<float>(value));
}
TESSERA_HOST_DEVICE inline uint32_t OrderedBits(uint8_t value) { return value; }
TESSERA_HOST_DEVICE inline uint32_t OrderedBits(int32_t value) {
  return static_cast<uint32_t>(value) ^ 0x80000000U;
}
TESSERA_HOST_DEVICE inline uint64_t OrderedBits(int64_t value) {
  return static_cast<uint64_t>(value) ^ (uint64_t{1} << 63);
}

template <typename T>
using SortKey = std::conditional_t<sizeof(T) == 8, __uint128_t, uint64_t>;

// A sort's operands, with the type of their elements.
template <typename T>
struct SortedLines {
  using Key = SortKey<T>;

  explicit SortedLines(const SortAlong& k)
      : x(k.x.data<T>()),
        values(k.values.data<T>()),
        indices(k.indices.data<int32_t>()),
        length(k.length()),
        kept(k.kept()),
        inner(k.x.shape()[2]),
        descending(k.descending) {}

  // The elements of a line are `inner` apart.
  TESSERA_HOST_DEVICE const T* Start(int64_t line) const {
    return x + line / inner * length * inner + line % inner;
  }

  TESSERA_HOST_DEVICE Key KeyAt(const T* start, int64_t j) const {
    const auto bits = OrderedBits(start[j * inner]);
    return Key{descending ? ~bits : bits} << 32 | static_cast<uint32_t>(j);
  }

  // Follows the key of every element, for a `j` beyond the line.
  TESSERA_HOST_DEVICE static Key PaddingAt(int64_t j) {
    return ~Key{0} << 32 | static_cast<uint32_t>(j);
  }

  // The value is read again, because a key has lost the sign of a zero.
  TESSERA_HOST_DEVICE void Store(int64_t line, int64_t place, Key key) const {
    const int64_t at = (line / inner * kept + place) * inner + line % inner;
    const auto j = static_cast<int32_t>(static_cast<uint32_t>(key));
    indices[at] = j;
    if (values != nullptr) values[at] = Start(line)[j * inner];
  }

  const T* x;
  T* values;
  int32_t* indices;
  int64_t length, kept, inner;
  bool descending;
};

// Calls `body` with the `SortedLines` of the dtype of x, unless the result is empty.
template <typename Body>
void WithSortedLines(const SortAlong& k, Body body) {
  if (k.indices.elements() == 0) return;
  switch (k.x.dtype()) {
    case kFloat32: return body(SortedLines<float>(k));
    case kBFloat16: return body(SortedLines<BFloat16>(k));
    case kInt32: return body(SortedLines<int32_t>(k));
    case kInt64: return body(SortedLines<int64_t>(k));
    case kUInt8: return body(SortedLines<uint8_t>(k));
  }
}

}  // namespace tessera::kernels
