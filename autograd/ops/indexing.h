// Ops with int32 or int64 indices along one dimension. Indices are not read back, so one that is
// out of range is no error.
#pragma once

#include "tessera/autograd/variable.h"

namespace tessera::ops {

// The result has the shape of `indices`, which is that of x in all other dimensions. An index that
// is out of range gives NaN, or 0 in an integer dtype.
Variable Gather(const Variable& x, int dimension, const Variable& indices);

// The entries of a dimension at a vector of `indices`, which may repeat. Otherwise as `Gather`.
Variable IndexSelect(const Variable& x, int dimension, const Variable& indices);

// x, plus each element of `source` at its index. One that is out of range is skipped. Both have the
// shape of x in all other dimensions.
Variable ScatterAdd(const Variable& x, int dimension, const Variable& indices,
                    const Variable& source);

struct Ranked {
  Variable values;
  Variable indices;  // int32.
};

// The sort is stable in both directions: of equal values, the first comes first. NaN counts as the
// largest value.
Ranked Sort(const Variable& x, int dimension = -1, bool descending = false);
Variable Argsort(const Variable& x, int dimension = -1, bool descending = false);
// The first k of a descending sort, without sorting the rest.
Ranked TopK(const Variable& x, int64_t k, int dimension = -1);

}  // namespace tessera::ops
