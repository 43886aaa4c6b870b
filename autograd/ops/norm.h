#pragma once

#include "tessera/autograd/variable.h"

namespace tessera::ops {

struct NormOptions {
  bool centered = false;  // LayerNorm if set, and otherwise RMSNorm.
  float epsilon = 1e-5F;
  float weight_offset = 0;  // Is added to the weight, in fp32. Gemma's is 1.
};

struct Normalized {
  Variable sum;  // x + addend, or x if there is no addend.
  Variable normalized;
};

// Adds a residual and normalizes over the last dimension in one kernel. `addend`, `weight` and
// `bias` may be undefined. The results have the weight's dtype, or x's if there is no weight.
Normalized AddNorm(const Variable& x, const Variable& addend, const Variable& weight,
                   const Variable& bias, NormOptions options);

}  // namespace tessera::ops
