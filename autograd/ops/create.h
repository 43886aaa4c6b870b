// New tensors that need no upload. For a constant there is `Tensor::Full`.
#pragma once

#include "tessera/autograd/variable.h"

namespace tessera::ops {

// 0, 1, ... count - 1.
Variable Arange(Device& device, int64_t count, DType dtype = kInt32);

// fp32, from the current `RandomScope`. The first dimension is the batch, and a sample gets the
// same values on whichever rank and in whichever micro-batch it runs.
Variable RandN(Device& device, const Shape& shape);  // Standard normal.
Variable Rand(Device& device, const Shape& shape);   // Uniform between 0 and 1.

}  // namespace tessera::ops
