// What one thread loads, computes on and stores at a time.
#pragma once

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "tessera/tensor/dtype.h"

namespace tessera::cuda {

// The widest access that a thread can make, and the alignment that it needs.
inline constexpr size_t kAccessBytes = 16;

// How many elements make one such access to the largest of these types.
template <typename... T>
inline constexpr int kLanes = static_cast<int>(kAccessBytes / std::max({sizeof(T)...}));

// Null counts as aligned, so optional operands need no special case.
template <typename... T>
__host__ __device__ bool AreAligned(const T*... pointers) {
  return (reinterpret_cast<uintptr_t>(pointers) | ...) % kAccessBytes == 0;
}

// N floats in registers with the syntax of a scalar.
template <int N>
struct Vector {
  __device__ Vector(float value = 0) {  // NOLINT(google-explicit-constructor)
    for (float& lane : lanes) lane = value;
  }

  // The vector of `value(lane)`.
  template <typename Value>
  __device__ static Vector From(Value value) {
    Vector result;
    for (int i = 0; i < N; ++i) result[i] = value(i);
    return result;
  }

  __device__ float& operator[](int lane) { return lanes[lane]; }
  __device__ float operator[](int lane) const { return lanes[lane]; }

  __device__ friend Vector operator+(const Vector& a, const Vector& b) {
    return From([&](int i) { return a[i] + b[i]; });
  }
  __device__ friend Vector operator-(const Vector& a, const Vector& b) {
    return From([&](int i) { return a[i] - b[i]; });
  }
  __device__ friend Vector operator*(const Vector& a, const Vector& b) {
    return From([&](int i) { return a[i] * b[i]; });
  }
  __device__ void operator+=(const Vector& other) { *this = *this + other; }

  __device__ float Sum() const {
    float sum = lanes[0];
    for (int i = 1; i < N; ++i) sum += lanes[i];
    return sum;
  }
  __device__ float Max() const {
    float largest = lanes[0];
    for (int i = 1; i < N; ++i) largest = fmaxf(largest, lanes[i]);
    return largest;
  }

  std::array<float, N> lanes;
};

template <int N>
__device__ Vector<N> Exp(const Vector<N>& x) {
  return Vector<N>::From([&](int i) { return expf(x[i]); });
}

// N elements in memory, whose alignment lets the compiler move them at once.
template <typename T, int N>
struct alignas(std::min(N * sizeof(T), kAccessBytes)) Packed {
  // `__stwb` is an ordinary store that is never split. In some loops nvcc 13 splits an assignment
  // into single words, whatever its type.
  __device__ void StoreAt(void* address) const {
    if constexpr (sizeof(Packed) < sizeof(uint2)) {
      *static_cast<Packed*>(address) = *this;
    } else {
      using Piece = std::conditional_t<sizeof(Packed) == sizeof(uint2), uint2, uint4>;
      std::array<Piece, sizeof(Packed) / sizeof(Piece)> pieces;
      __builtin_memcpy(&pieces, this, sizeof pieces);
      for (size_t i = 0; i < pieces.size(); ++i)
        __stwb(static_cast<Piece*>(address) + i, pieces[i]);
    }
  }

  std::array<T, N> elements;
};

// Two floats rounded to bf16 by one instruction, packed in memory order.
__device__ inline uint32_t RoundPair(float first, float second) {
  const __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
  uint32_t bits = 0;
  __builtin_memcpy(&bits, &pair, sizeof bits);
  return bits;
}

// N elements in registers in their storage dtype, which in bf16 takes half the space of a `Vector`.
template <typename T, int N>
struct Stored {
  static constexpr bool kPaired = std::is_same_v<T, BFloat16> && N > 1;

  __device__ Vector<N> Widen() const {
    return Vector<N>::From([&](int i) {
      if constexpr (kPaired) {
        const uint32_t pair = packed.elements[i / 2];
        return FloatFromBits(i % 2 == 0 ? pair << 16 : pair & 0xffff0000U);
      } else {
        return static_cast<float>(packed.elements[i]);
      }
    });
  }

  std::conditional_t<kPaired, Packed<uint32_t, (N + 1) / 2>, Packed<T, N>> packed;
};

// The position of N consecutive elements, for loads and stores in any array that is aligned there.
template <int N>
struct At {
  int64_t index;

  template <typename T>
  __device__ Stored<T, N> Fetch(const T* array) const {
    return *reinterpret_cast<const Stored<T, N>*>(array + index);
  }
  template <typename T>
  __device__ Vector<N> Load(const T* array) const {
    return Fetch(array).Widen();
  }

  __device__ void Store(const Vector<N>& value, float* array) const {
    Packed<float, N>{value.lanes}.StoreAt(array + index);
  }

  __device__ void Store(const Vector<N>& value, BFloat16* array) const {
    if constexpr (N == 1) {
      array[index].bits = static_cast<uint16_t>(RoundPair(value[0], 0));
    } else {
      Packed<uint32_t, N / 2> pairs;
      for (int i = 0; i < N / 2; ++i) pairs.elements[i] = RoundPair(value[2 * i], value[2 * i + 1]);
      pairs.StoreAt(array + index);
    }
  }

  // The vector of `value(i)` for the indices here.
  template <typename Value>
  __device__ Vector<N> FromIndex(Value value) const {
    return Vector<N>::From([&](int lane) { return value(index + lane); });
  }

  __device__ static Vector<N> Zeros() { return {}; }
};

// What `value` would be after a store as T and a load.
template <typename T, int N>
__device__ Vector<N> RoundedTo(const Vector<N>& value) {
  if constexpr (std::is_same_v<T, float>) {
    return value;
  } else {
    return Vector<N>::From([&](int i) { return FloatFromBits(RoundPair(0, value[i])); });
  }
}

// Calls `body(At<N>{})` with the widest vectors that such rows of T allow.
template <typename T, typename Body>
void WithLanesOf(int64_t width, bool aligned, Body body) {
  if (aligned && width % kLanes<T> == 0) {
    body(At<kLanes<T>>{});
  } else {
    body(At<1>{});
  }
}

// The same as `body(T{}, At<N>{})`, with the element type of `dtype`.
template <typename Body>
void WithLanes(DType dtype, int64_t width, bool aligned, Body body) {
  WithFloatType(dtype, [&]<typename T>(T type) {
    WithLanesOf<T>(width, aligned, [&](auto at) { body(type, at); });
  });
}

}  // namespace tessera::cuda
