// Ops that rearrange. Tensors are always contiguous, so only `Reshape`, `Unsqueeze`, and `Narrow`
// along the first dimension share the memory of their input. A negative dimension counts from the
// end.
#pragma once

#include <vector>

#include "tessera/autograd/variable.h"
#include "tessera/tensor/number.h"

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
// Joins tensors of one shape along a new dimension.
Variable Stack(const std::vector<Variable>& parts, int dimension);

// Cuts x into parts of `size` entries, of which the last may be shorter, or into parts of these
// `sizes`, which add up to the dimension's extent.
std::vector<Variable> Split(const Variable& x, int64_t size, int dimension);
std::vector<Variable> Split(const Variable& x, const std::vector<int64_t>& sizes, int dimension);
std::vector<Variable> Split(const Variable& x, std::initializer_list<int64_t> sizes, int dimension);

// What `Pad` puts before a b c.
enum class PadMode : uint8_t {
  kReflect,    // c b
  kReplicate,  // a a
  kCircular,   // b c
};

// `pads` says how many entries to add before and after the last dimension, then before and after
// the last but one, and so on. A negative number removes entries.
Variable Pad(const Variable& x, const std::vector<int64_t>& pads, Number value = 0);
Variable Pad(const Variable& x, const std::vector<int64_t>& pads, PadMode mode);

// Zeroes what lies above, or below, a diagonal of the last two dimensions. The main diagonal is 0,
// and those above it are positive.
Variable Tril(const Variable& x, int64_t diagonal = 0);
Variable Triu(const Variable& x, int64_t diagonal = 0);

}  // namespace tessera::ops
