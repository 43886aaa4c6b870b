// For a block that passes over one row several times. Each thread keeps its first few vectors in
// registers, so a row of up to 8,192 aligned elements is read from memory once. N divides the
// width.
#pragma once

#include "tessera/tensor/cuda/launch.cuh"
#include "tessera/tensor/cuda/vector.cuh"

namespace tessera::cuda {

inline constexpr int kMostRowThreads = 512;

// How many vectors a thread keeps in registers.
template <int N>
inline constexpr int kSlots = std::min(16 / N, 4);

template <int N>
Grid GridOfRows(int64_t blocks, int64_t width) {
  return {.blocks = blocks, .threads = WholeWarps(CeilDiv(width, N * kSlots<N>), kMostRowThreads)};
}

// Calls `body(at, slot)` for the vectors that this thread holds.
template <int N, typename Body>
__device__ void ForHeld(int64_t width, Body body) {
  // Unrolled by construction, because registers cannot be indexed at run time.
  [&]<int... kSlot>(std::integer_sequence<int, kSlot...>) {
    const auto visit = [&](int slot) {
      const int64_t column = (slot * blockDim.x + threadIdx.x) * N;
      if (column < width) body(At<N>{column}, slot);
    };
    (visit(kSlot), ...);
  }(std::make_integer_sequence<int, kSlots<N>>());
}

// Calls `body(at)` for the rest of this thread's share.
template <int N, typename Body>
__device__ void ForUnheld(int64_t width, Body body) {
  const int64_t step = blockDim.x * N;
  for (int64_t column = kSlots<N> * step + threadIdx.x * N; column < width; column += step) {
    body(At<N>{column});
  }
}

// This thread's share of the row whose values `read(at)` gives.
template <int N, typename Read>
class HeldRow {
 public:
  __device__ HeldRow(int64_t width, Read read) : width_(width), read_(read) {
    ForHeld<N>(width_, [&](At<N> at, int slot) { held_[slot] = read_(at); });
  }

  // Calls `body(at, values)`.
  template <typename Body>
  __device__ void ForEach(Body body) const {
    ForHeld<N>(width_, [&](At<N> at, int slot) { body(at, held_[slot]); });
    ForUnheld<N>(width_, [&](At<N> at) { body(at, read_(at)); });
  }

  // The sum of the lanes of `term(values)`.
  template <typename Term>
  __device__ float Sum(Term term) const {
    float sum = 0;
    ForEach([&](At<N>, const Vector<N>& values) { sum += term(values).Sum(); });
    return sum;
  }

 private:
  int64_t width_;
  Read read_;
  std::array<Vector<N>, kSlots<N>> held_;
};

template <int N, typename Read>
__device__ HeldRow<N, Read> HoldRow(int64_t width, Read read) {
  return {width, read};
}

}  // namespace tessera::cuda
