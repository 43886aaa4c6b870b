#include "tessera/autograd/ops/reduce.h"

#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/indexing.h"
#include "tessera/autograd/ops/strided.h"
#include "tessera/autograd/ops/unary.h"
#include "tessera/autograd/ops/view.h"
#include "tessera/autograd/parallel/token_split.h"
#include "tessera/tensor/kernels/reduce.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {
namespace {

Variable Dropping(const Variable& reduced, int dimension, bool keep) {
  if (keep) return reduced;
  std::vector<int64_t> extents = ExtentsOf(reduced.shape());
  extents.erase(extents.begin() + DimensionIn("a reduction", reduced.shape(), dimension));
  return Reshape(reduced, Shape(extents));
}

Variable Summed(const Tensor& out, const Variable& x) {
  return Record("Sum", out, {&x},
                [shape = x.shape()](Gradients& g) { g.Give(0, Expand(g.Take(), shape).tensor()); });
}

Tensor RunningSum(const Tensor& x, int dimension, bool reverse) {
  Tensor out = Tensor::Empty(x.device(), x.shape(), IsFloating(x.dtype()) ? x.dtype() : kInt64);
  Launch(kernels::CumsumAlong{Around(x, dimension), Around(out, dimension), reverse});
  return out;
}

// x less its largest element, in fp32 and with no graph.
Variable Shifted(const char* op, const Variable& x, int dimension) {
  RequireDefined(op, "x", x);
  RequireFloating(op, x);
  parallel::TokenSplit::RequireAllColumns(op, x.shape(), DimensionIn(op, x.shape(), dimension));
  const Variable wide = Cast(x.Detach(), kFloat32);
  return wide - Max(wide, dimension, true);
}

}  // namespace

Variable Sum(const Variable& x) {
  RequireDefined("Sum", "x", x);
  const Tensor values = (IsFloating(x.dtype()) ? x : Cast(x, kFloat32)).tensor();
  const Tensor columns = Tensor::Empty(x.device(), {x.shape().columns(), 1}, kFloat32);
  const Tensor out = Tensor::Empty(x.device(), {}, kFloat32);
  Launch(kernels::SumRows{.x = values.AsMatrix(), .out = columns.Flatten()});
  Launch(kernels::SumRows{.x = columns, .out = out});
  return Summed(out, x);
}

Variable Mean(const Variable& x) {
  RequireDefined("Mean", "x", x);
  return Sum(x) / static_cast<double>(x.shape().elements());
}

Variable Sum(const Variable& x, int dimension, bool keep) {
  RequireDefined("Sum", "x", x);
  dimension = DimensionIn("Sum", x.shape(), dimension);
  parallel::TokenSplit::RequireAllColumns("Sum", x.shape(), dimension);
  const Tensor out = Tensor::Empty(x.device(), x.shape().With(dimension, 1), kFloat32);
  Launch(kernels::SumAlong{Around(x.tensor(), dimension), Around(out, dimension)});
  return Dropping(Summed(out, x), dimension, keep);
}

Variable Mean(const Variable& x, int dimension, bool keep) {
  RequireDefined("Mean", "x", x);
  const int64_t count = x.shape()[DimensionIn("Mean", x.shape(), dimension)];
  return Sum(x, dimension, keep) / static_cast<double>(count);
}

Variable Max(const Variable& x, int dimension, bool keep) {
  RequireDefined("Max", "x", x);
  return Dropping(TopK(x, 1, dimension).values, dimension, keep);
}

Variable Min(const Variable& x, int dimension, bool keep) {
  RequireDefined("Min", "x", x);
  return -Max(-x, dimension, keep);
}

Variable Argmax(const Variable& x, int dimension, bool keep) {
  RequireDefined("Argmax", "x", x);
  return Dropping(TopK(x.Detach(), 1, dimension).indices, dimension, keep);
}

Variable Cumsum(const Variable& x, int dimension) {
  RequireDefined("Cumsum", "x", x);
  if (x.shape().rank() == 0) return Reshape(Cumsum(Unsqueeze(x, 0), dimension), x.shape());
  dimension = DimensionIn("Cumsum", x.shape(), dimension);
  parallel::TokenSplit::RequireAllColumns("Cumsum", x.shape(), dimension);
  return Record(
      "Cumsum", RunningSum(x.tensor(), dimension, /*reverse=*/false), {&x},
      [dimension](Gradients& g) { g.Give(0, RunningSum(g.Take(), dimension, /*reverse=*/true)); });
}

Variable Softmax(const Variable& x, int dimension) {
  const Variable powers = Exp(Shifted("Softmax", x, dimension));
  const Tensor y = Cast(powers / Sum(powers, dimension, true), x.dtype()).tensor();
  return Record("Softmax", y, {&x}, [dimension, y = Saved(y)](Gradients& g) {
    const Variable gradient = Cast(g.Take(), kFloat32);
    g.Give(0, ((gradient - Sum(gradient * y.Get(), dimension, true)) * y.Get()).tensor());
  });
}

Variable LogSoftmax(const Variable& x, int dimension) {
  const Variable shifted = Shifted("LogSoftmax", x, dimension);
  const Tensor y = Cast(shifted - Log(Sum(Exp(shifted), dimension, true)), x.dtype()).tensor();
  return Record("LogSoftmax", y, {&x}, [dimension, y = Saved(y)](Gradients& g) {
    const Variable gradient = g.Take();
    g.Give(0, (gradient - Exp(Cast(y.Get(), kFloat32)) * Sum(gradient, dimension, true)).tensor());
  });
}

}  // namespace tessera::ops
