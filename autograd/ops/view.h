// Ops whose result shares the memory of their input.
#pragma once

#include "tessera/autograd/variable.h"

namespace tessera::ops {

Variable Reshape(const Variable& x, const Shape& shape);
// `count` entries of the first dimension, from `first`.
Variable Narrow(const Variable& x, int64_t first, int64_t count);

}  // namespace tessera::ops
