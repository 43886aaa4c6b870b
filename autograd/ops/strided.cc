#include "tessera/autograd/ops/strided.h"

#include <algorithm>
#include <utility>

#include "tessera/autograd/ops/checks.h"
#include "tessera/tensor/kernels/reduce.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {

int DimensionIn(const char* op, const Shape& shape, int dimension) {
  TESSERA_CHECK(dimension >= -shape.rank() && dimension < shape.rank(), op, " finds no dimension ",
                dimension, " in ", shape.ToString());
  return dimension < 0 ? dimension + shape.rank() : dimension;
}

std::vector<int64_t> ExtentsOf(const Shape& shape) {
  return {shape.extents().begin(), shape.extents().end()};
}

Tensor Around(const Tensor& tensor, int dimension) {
  const auto extents = tensor.shape().extents();
  return tensor.Reshape({Shape(extents.first(dimension)).elements(), extents[dimension],
                         Shape(extents.subspan(dimension + 1)).elements()});
}

kernels::Strides StridesOf(const Shape& shape, const Shape& extents) {
  kernels::Strides strides;
  int64_t step = 1;
  for (int back = 1; back <= shape.rank(); ++back) {
    strides.steps[extents.rank() - back] = shape[-back] == 1 ? 0 : step;
    step *= shape[-back];
  }
  return strides;
}

Shape BroadcastShape(const char* op, std::initializer_list<Tensor> tensors) {
  std::vector<int64_t> reversed;
  for (const Tensor& tensor : tensors) {
    reversed.resize(std::max<size_t>(reversed.size(), tensor.shape().rank()), 1);
    for (int back = 1; back <= tensor.shape().rank(); ++back) {
      int64_t& extent = reversed[back - 1];
      if (extent == 1) extent = tensor.shape()[-back];
      if (tensor.shape()[-back] == 1 || tensor.shape()[-back] == extent) continue;
      const Tensor& other = *std::ranges::find_if(tensors, [&](const Tensor& earlier) {
        return earlier.shape().rank() >= back && earlier.shape()[-back] == extent;
      });
      RequireCompatible(false, op, other, tensor);
    }
  }
  std::ranges::reverse(reversed);
  return Shape(reversed);
}

DType Promote(DType a, DType b) {
  for (const DType dtype : {kFloat32, kBFloat16, kInt64, kInt32}) {
    if (a == dtype || b == dtype) return dtype;
  }
  return kUInt8;
}

DType Promote(const Variable& a, const Variable& b) {
  const bool one_is_scalar = (a.shape().rank() == 0) != (b.shape().rank() == 0);
  if (one_is_scalar && IsFloating(a.dtype()) && IsFloating(b.dtype())) {
    return (a.shape().rank() == 0 ? b : a).dtype();
  }
  return Promote(a.dtype(), b.dtype());
}

DType Promote(DType a, Number b) {
  if (IsFloating(a)) return a;
  if (!b.is_whole) return kFloat32;
  return Promote(a, std::in_range<int32_t>(b.whole) ? kInt32 : kInt64);
}

Tensor Apply(const char* op, Formula formula, DType dtype, const Tensor& a, const Tensor& b,
             const Tensor& c, Number constant) {
  const Shape shape = BroadcastShape(op, {a, b, c});
  Tensor out = Tensor::Empty((a ? a : b).device(), shape, dtype);
  Launch(kernels::Map{a,
                      b,
                      c,
                      out,
                      formula,
                      constant,
                      shape,
                      {StridesOf(a.shape(), shape), StridesOf(b.shape(), shape),
                       StridesOf(c.shape(), shape), StridesOf(shape, shape)}});
  return out;
}

Tensor AsInt32(const char* op, const Tensor& indices) {
  TESSERA_CHECK(!IsFloating(indices.dtype()), op, " takes indices of an integer dtype, not ",
                indices.Describe());
  if (indices.dtype() == kInt32) return indices;
  const Tensor raised = Apply(op, Formula::kMaximum, kInt64, indices, {}, {}, INT32_MIN);
  return Apply(op, Formula::kMinimum, kInt32, raised, {}, {}, INT32_MAX);
}

void CopyStrided(const Tensor& from, const kernels::Strides& from_strides, const Tensor& to,
                 const kernels::Strides& to_strides, const Shape& extents) {
  Launch(kernels::Map{
      .a = from, .out = to, .extents = extents, .strides = {from_strides, {}, {}, to_strides}});
}

void GiveSummed(Gradients& g, int input, const Shape& shape, Tensor gradient) {
  if (!g.Needs(input)) return;
  const int leading = gradient.shape().rank() - shape.rank();
  for (int d = 0; d < shape.rank(); ++d) {
    if (shape[d] == gradient.shape()[leading + d]) continue;
    Tensor sum = Tensor::Empty(gradient.device(), gradient.shape().With(leading + d, 1), kFloat32);
    Launch(kernels::SumAlong{Around(gradient, leading + d), Around(sum, leading + d)});
    gradient = std::move(sum);
  }
  const int64_t repeats = Shape(gradient.shape().extents().first(leading)).elements();
  if (repeats == 1) return g.Give(input, std::move(gradient));
  Launch(kernels::SumRows{.x = gradient.Reshape({repeats, shape.elements()}),
                          .out = g.Open(input, kFloat32)});
}

}  // namespace tessera::ops
