// Reductions, and what is built on them. A negative dimension counts from the end. Sums and means
// are fp32, whatever the input's dtype.
#pragma once

#include "tessera/autograd/variable.h"

namespace tessera::ops {

// Of all elements.
Variable Sum(const Variable& x);
Variable Mean(const Variable& x);

// With `keep`, the dimension stays, with an extent of one.
Variable Sum(const Variable& x, int dimension, bool keep = false);
Variable Mean(const Variable& x, int dimension, bool keep = false);
// Of equal values, the first gets the whole gradient.
Variable Max(const Variable& x, int dimension, bool keep = false);
Variable Min(const Variable& x, int dimension, bool keep = false);
Variable Argmax(const Variable& x, int dimension, bool keep = false);  // int32.

// The running sum. As in PyTorch, floats keep their dtype and integers give int64. Floats are added
// in fp64, and each result is rounded afterwards.
Variable Cumsum(const Variable& x, int dimension);

// Both compute in fp32, and give the dtype of x.
Variable Softmax(const Variable& x, int dimension = -1);
Variable LogSoftmax(const Variable& x, int dimension = -1);

}  // namespace tessera::ops
