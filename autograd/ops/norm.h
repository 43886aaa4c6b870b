#pragma once

#include "tessera/autograd/variable.h"

namespace tessera::ops {

struct NormOptions {
  bool centered = false;  // LayerNorm if set, and otherwise RMSNorm.
  float epsilon = 1e-5F;
};

struct Normalized {
  Variable sum;  // x + addend, or x if there is no addend.
  Variable normalized;
};

// Adds a residual and normalizes over the last dimension in one kernel. `addend` and `bias` may be
// undefined.
Normalized AddNorm(const Variable& x, const Variable& addend, const Variable& weight,
                   const Variable& bias, NormOptions options);

}  // namespace tessera::ops
