// The CUDA definitions that the formulas in kernels/*_math.inc need.
#pragma once

#include <cuda_runtime.h>

#include <cmath>
#include <numbers>
#include <type_traits>

#undef TESSERA_MATH
#define TESSERA_MATH __device__ inline

namespace tessera::cuda {

using Real = float;

TESSERA_MATH Real Exp(Real x) { return expf(x); }
// For a result of type T. The approximation is one instruction, and far more precise than bf16.
template <typename T>
TESSERA_MATH Real ExpFor(Real x) {
  if constexpr (std::is_same_v<T, float>) return expf(x);
  return __expf(x);
}
TESSERA_MATH Real Log(Real x) { return logf(x); }
TESSERA_MATH Real Sqrt(Real x) { return sqrtf(x); }
// `cosf` keeps a table in local memory, for large angles that do not occur.
TESSERA_MATH Real Cos(Real x) { return cospif(x * std::numbers::inv_pi_v<float>); }

}  // namespace tessera::cuda
