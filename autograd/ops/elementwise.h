#pragma once

#include "tessera/autograd/variable.h"

namespace tessera::ops {

// In these two, y's shape is the end of x's, and y is repeated along the dimensions before that.
// The result is bf16 if both are, and otherwise fp32.
Variable Add(const Variable& x, const Variable& y);
Variable Multiply(const Variable& x, const Variable& y);

Variable Scale(const Variable& x, float factor);
// Returns x itself if it has that dtype, or is undefined.
Variable Cast(const Variable& x, DType dtype);
// Of all elements, as an fp32 scalar.
Variable Sum(const Variable& x);

}  // namespace tessera::ops
