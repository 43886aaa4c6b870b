// Ops with int32 or int64 indices along one dimension. In all other dimensions, their tensors have
// the same sizes. Indices are not read back, so one that is out of range is no error.
#pragma once

#include "tessera/autograd/variable.h"

namespace tessera::ops {

// The result has the shape of `indices`. One that is out of range gives NaN.
Variable Gather(const Variable& x, int dimension, const Variable& indices);

// x, plus each element of `source` at its index. One that is out of range is skipped.
Variable ScatterAdd(const Variable& x, int dimension, const Variable& indices,
                    const Variable& source);

struct Ranked {
  Variable values;
  Variable indices;  // int32.
};

// The k largest, in descending order. Of equal values the first comes first. It scans x k times.
Ranked TopK(const Variable& x, int64_t k, int dimension = -1);

}  // namespace tessera::ops
