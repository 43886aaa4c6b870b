#include "tessera/autograd/ops/view.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_join.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/strided.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/kernels/elementwise.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {
namespace {

// Picks every `step`th entry from `first` on, along a dimension.
kernels::Strides Picking(const Shape& shape, int dimension, int64_t first, int64_t step = 1) {
  kernels::Strides strides = StridesOf(shape, shape);
  strides.start = first * strides.steps[dimension];
  strides.steps[dimension] *= step;
  return strides;
}

Tensor CopyOut(const Tensor& x, const kernels::Strides& strides, const Shape& shape) {
  Tensor out = Tensor::Empty(x.device(), shape, x.dtype());
  CopyStrided(x, strides, out, StridesOf(shape, shape), shape);
  return out;
}

// For an op that takes each element of x at most once.
Variable Rearranged(const char* op, const Variable& x, const kernels::Strides& strides,
                    const Shape& shape) {
  return Record(op, CopyOut(x.tensor(), strides, shape), {&x},
                [=, whole = x.shape()](Gradients& g) {
                  const Tensor gradient = g.Take();
                  Tensor spread = Tensor::Empty(gradient.device(), whole, gradient.dtype());
                  if (shape.elements() < whole.elements()) Launch(kernels::Fill{.out = spread});
                  CopyStrided(gradient, StridesOf(shape, shape), spread, strides, shape);
                  g.Give(0, std::move(spread));
                });
}

}  // namespace

Variable Reshape(const Variable& x, std::initializer_list<int64_t> extents) {
  RequireDefined("Reshape", "x", x);
  std::vector<int64_t> known = extents;
  if (const auto open = std::ranges::find(known, -1); open != known.end()) {
    *open = 1;
    const int64_t others = Shape(known).elements();
    TESSERA_CHECK(others > 0 && x.shape().elements() % others == 0, "cannot reshape ",
                  x.tensor().Describe(), " to [", absl::StrJoin(extents, ", "), "]");
    *open = x.shape().elements() / others;
  }
  return Reshape(x, Shape(known));
}

Variable Reshape(const Variable& x, const Shape& shape) {
  RequireDefined("Reshape", "x", x);
  return Record("Reshape", x.tensor().Reshape(shape), {&x},
                [](Gradients& g) { g.Give(0, g.Take()); });
}

Variable Unsqueeze(const Variable& x, int dimension) {
  RequireDefined("Unsqueeze", "x", x);
  std::vector<int64_t> extents = ExtentsOf(x.shape());
  extents.insert(extents.begin() + DimensionIn("Unsqueeze", x.shape().Prepend(1), dimension), 1);
  return Reshape(x, Shape(extents));
}

Variable Expand(const Variable& x, std::initializer_list<int64_t> extents) {
  RequireDefined("Expand", "x", x);
  std::vector<int64_t> known = extents;
  for (int back = 1; back <= std::ssize(known); ++back) {
    int64_t& extent = known[known.size() - back];
    if (extent == -1 && back <= x.shape().rank()) extent = x.shape()[-back];
    TESSERA_CHECK(extent >= 0, "Expand cannot broadcast ", x.tensor().Describe(), " to [",
                  absl::StrJoin(extents, ", "), "]");
  }
  return Expand(x, Shape(known));
}

Variable Expand(const Variable& x, const Shape& shape) {
  RequireDefined("Expand", "x", x);
  bool fits = x.shape().rank() <= shape.rank();
  for (int back = 1; fits && back <= x.shape().rank(); ++back) {
    fits = x.shape()[-back] == 1 || x.shape()[-back] == shape[-back];
  }
  TESSERA_CHECK(fits, "Expand cannot broadcast ", x.tensor().Describe(), " to ", shape.ToString());
  if (x.shape().elements() == shape.elements()) return Reshape(x, shape);
  return Record("Expand", CopyOut(x.tensor(), StridesOf(x.shape(), shape), shape), {&x},
                [original = x.shape()](Gradients& g) { GiveSummed(g, 0, original, g.Take()); });
}

Variable Permute(const Variable& x, const std::vector<int>& order) {
  RequireDefined("Permute", "x", x);
  const Shape& shape = x.shape();
  std::vector<int> sources;
  sources.reserve(order.size());
  for (const int dimension : order) sources.push_back(DimensionIn("Permute", shape, dimension));
  std::vector<int> all(shape.rank());
  std::iota(all.begin(), all.end(), 0);
  TESSERA_CHECK(std::ranges::is_permutation(sources, all), "Permute cannot put the dimensions of ",
                x.tensor().Describe(), " in the order [", absl::StrJoin(order, ", "), "]");
  kernels::Strides strides;
  std::vector<int64_t> extents;
  for (const int source : sources) {
    strides.steps[extents.size()] = StridesOf(shape, shape).steps[source];
    extents.push_back(shape[source]);
  }
  return Rearranged("Permute", x, strides, Shape(extents));
}

Variable Transpose(const Variable& x, int first, int second) {
  RequireDefined("Transpose", "x", x);
  std::vector<int> order(x.shape().rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[DimensionIn("Transpose", x.shape(), first)],
            order[DimensionIn("Transpose", x.shape(), second)]);
  return Permute(x, order);
}

Variable Narrow(const Variable& x, int dimension, int64_t first, int64_t count) {
  RequireDefined("Narrow", "x", x);
  dimension = DimensionIn("Narrow", x.shape(), dimension);
  if (first < 0 && first >= -x.shape()[dimension]) first += x.shape()[dimension];
  TESSERA_CHECK(first >= 0 && count >= 0 && first + count <= x.shape()[dimension],
                "Narrow cannot take ", count, " entries from index ", first, " of dimension ",
                dimension, " of ", x.tensor().Describe());
  if (dimension > 0) {
    return Rearranged("Narrow", x, Picking(x.shape(), dimension, first),
                      x.shape().With(dimension, count));
  }
  return Record("Narrow", x.tensor().Narrow(first, count), {&x}, [first, count](Gradients& g) {
    const auto [whole, accumulate] = g.Open(0, kFloat32);
    const int64_t after = whole.shape()[0] - first - count;
    for (const Tensor& rest : {whole.Narrow(0, first), whole.Narrow(first + count, after)}) {
      if (!accumulate && rest.elements() > 0) Launch(kernels::Fill{.out = rest});
    }
    const Tensor part = whole.Narrow(first, count);
    Launch(kernels::ScaleAdd{.x = g.Take(), .addend = accumulate ? part : Tensor(), .out = part});
  });
}

Variable Slice(const Variable& x, int dimension, int64_t begin, int64_t end, int64_t step) {
  RequireDefined("Slice", "x", x);
  dimension = DimensionIn("Slice", x.shape(), dimension);
  TESSERA_CHECK(step > 0, "Slice needs a positive step, not ", step);
  const int64_t length = x.shape()[dimension];
  const auto place = [&](int64_t index) {
    return std::clamp<int64_t>(index < 0 ? index + length : index, 0, length);
  };
  step = std::min(step, length + 1);
  const int64_t count = CeilDiv(std::max<int64_t>(place(end) - place(begin), 0), step);
  return Rearranged("Slice", x, Picking(x.shape(), dimension, place(begin), step),
                    x.shape().With(dimension, count));
}

}  // namespace tessera::ops
