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
// A float of no dimensions does not widen a float that has some.
DType Promote(const Variable& a, const Variable& b);
// A number never widens a float. Beside a whole one, uint8 counts as the truth value that it mostly
// is, and becomes int32.
DType Promote(DType a, Number b);

// Indices as the tuned kernels take them. Those beyond int32 stay beyond any table.
Tensor AsInt32(const char* op, const Tensor& indices);

// A new tensor of formula(a, b, c), broadcast. An undefined operand is `constant`.
Tensor Apply(const char* op, Formula formula, DType dtype, const Tensor& a, const Tensor& b = {},
             const Tensor& c = {}, Number constant = {});
void CopyStrided(const Tensor& from, const kernels::Strides& from_strides, const Tensor& to,
                 const kernels::Strides& to_strides, const Shape& extents);

// Gives an input of this shape the sum of `gradient` over the dimensions along which it was
// repeated.
void GiveSummed(Gradients& g, int input, const Shape& shape, Tensor gradient);

}  // namespace tessera::ops
