// Broadcasting and strided copies, for the ops that are built on the general kernels.
#pragma once

#include <vector>

#include "tessera/autograd/node.h"
#include "tessera/tensor/kernels/general.h"

namespace tessera::ops {

using kernels::Formula;

// A negative `dimension` counts from the end.
int DimensionIn(const char* op, const Shape& shape, int dimension);
std::vector<int64_t> ExtentsOf(const Shape& shape);
// As [outer, length, inner] around a dimension.
Tensor Around(const Tensor& tensor, int dimension);

// Of a contiguous tensor, within an iteration over `extents` to which it broadcasts.
kernels::Strides StridesOf(const Shape& shape, const Shape& extents);
// The shape to which all the defined ones broadcast.
Shape BroadcastShape(const char* op, std::initializer_list<Tensor> tensors);
// As in PyTorch: a float wins over an integer, and the wider over the narrower.
DType Promote(DType a, DType b);
// A 0-dim float tensor does not widen a float tensor of higher rank.
DType Promote(const Variable& a, const Variable& b);
// A scalar never widens a float. With an integer scalar, uint8 is treated as a boolean and promotes
// to int32.
DType Promote(DType a, Number b);

// Indices as the tuned kernels take them. Values beyond int32 saturate, so they stay out of range.
Tensor AsInt32(const char* op, const Tensor& indices);

// A new tensor of formula(a, b, c), broadcast. An undefined operand is `constant`.
Tensor Apply(const char* op, Formula formula, DType dtype, const Tensor& a, const Tensor& b = {},
             const Tensor& c = {}, Number constant = {});
void CopyStrided(const Tensor& from, const kernels::Strides& from_strides, const Tensor& to,
                 const kernels::Strides& to_strides, const Shape& extents);

// The backward of a broadcast: sums `gradient` down to `shape` and gives it to the input.
void GiveSummed(Gradients& g, int input, const Shape& shape, Tensor gradient);

}  // namespace tessera::ops
