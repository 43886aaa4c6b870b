// Ops that rearrange. Tensors are always contiguous, so only `Reshape`, `Unsqueeze`, and `Narrow`
// along the first dimension share the memory of their input. A negative dimension counts from the
// end.
#pragma once

#include <vector>

#include "tessera/autograd/variable.h"

namespace tessera::ops {

// One extent may be -1, and is then worked out.
Variable Reshape(const Variable& x, std::initializer_list<int64_t> extents);
Variable Reshape(const Variable& x, const Shape& shape);
Variable Unsqueeze(const Variable& x, int dimension);
// Repeats x as broadcasting would. An extent of -1 keeps x's own.
Variable Expand(const Variable& x, std::initializer_list<int64_t> extents);
Variable Expand(const Variable& x, const Shape& shape);

// Dimension i of the result is dimension `order[i]` of x.
Variable Permute(const Variable& x, const std::vector<int>& order);
Variable Transpose(const Variable& x, int first, int second);

Variable Narrow(const Variable& x, int dimension, int64_t first, int64_t count);
// As x[begin:end:step] in Python, along a dimension. The step is positive.
Variable Slice(const Variable& x, int dimension, int64_t begin, int64_t end, int64_t step = 1);
Variable Cat(const std::vector<Variable>& parts, int dimension);

}  // namespace tessera::ops
