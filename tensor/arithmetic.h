#pragma once

#include <cstdint>

// Marks a function that both CPU and CUDA kernels call.
#ifdef __CUDACC__
#define TESSERA_HOST_DEVICE __host__ __device__
#else
#define TESSERA_HOST_DEVICE
#endif

namespace tessera {

inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kMiB = 1024 * kKiB;
inline constexpr int64_t kGiB = 1024 * kMiB;

// Byte alignment of every allocator block, and of each parameter's slot in its parameter group's
// buffer.
inline constexpr int64_t kAlignment = 256;

TESSERA_HOST_DEVICE constexpr int64_t CeilDiv(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

TESSERA_HOST_DEVICE constexpr int64_t RoundUp(int64_t value, int64_t multiple) {
  return CeilDiv(value, multiple) * multiple;
}

TESSERA_HOST_DEVICE inline uint32_t BitsOf(float value) {
  uint32_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof bits);
  return bits;
}

TESSERA_HOST_DEVICE inline float FloatFromBits(uint32_t bits) {
  float value = 0;
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

}  // namespace tessera
