#pragma once

#include "tessera/tensor/arithmetic.h"

namespace tessera::cuda {

// A GPU's arena is mapped in pieces, so its size must fall on a piece boundary. Large pieces map
// sixteen times as fast, and small ones waste less of a small job's memory. Returns the smallest
// valid arena size that is at least `bytes`.
constexpr int64_t RoundToPieces(int64_t bytes) {
  return RoundUp(bytes, bytes <= 128 * kMiB ? 2 * kMiB : 32 * kMiB);
}

}  // namespace tessera::cuda
