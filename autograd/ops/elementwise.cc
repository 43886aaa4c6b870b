#include "tessera/autograd/ops/elementwise.h"

#include <algorithm>

#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/kernels/elementwise.h"
#include "tessera/tensor/kernels/reduce.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {
namespace {

DType CheckRepeatable(const char* op, const Variable& x, const Variable& y) {
  RequireFloating(op, x);
  RequireFloating(op, y);
  const auto outer = x.shape().extents();
  const auto inner = y.shape().extents();
  RequireCompatible(
      inner.size() <= outer.size() && std::ranges::equal(inner, outer.last(inner.size())), op, x,
      y);
  return x.dtype() == y.dtype() ? x.dtype() : kFloat32;
}

// Gives input 1, which has `period` elements and was repeated, the sum over its repeats.
void GiveToRepeated(Gradients& g, Tensor gradient, int64_t period) {
  if (!g.Needs(1) || period == 0) return;
  if (gradient.elements() == period) return g.Give(1, std::move(gradient));
  Launch(kernels::SumRows{.x = gradient.Reshape({gradient.elements() / period, period}),
                          .out = g.Open(1, kFloat32)});
}

Tensor Product(const Tensor& x, const Tensor& y) {
  Tensor out = Tensor::EmptyLike(x);
  Launch(kernels::Multiply{.x = x, .y = y, .out = out});
  return out;
}

}  // namespace

Variable Add(const Variable& x, const Variable& y) {
  const DType dtype = CheckRepeatable("Add", x, y);
  const Tensor out = Tensor::Empty(x.device(), x.shape(), dtype);
  Launch(kernels::ScaleAdd{.x = x.tensor(), .addend = y.tensor(), .out = out});
  return Record("Add", out, {&x, &y}, [period = y.tensor().elements()](Gradients& g) {
    Tensor gradient = g.Take();
    GiveToRepeated(g, gradient, period);
    g.Give(0, std::move(gradient));
  });
}

Variable Multiply(const Variable& x, const Variable& y) {
  const DType dtype = CheckRepeatable("Multiply", x, y);
  const Variable a = Cast(x, dtype);
  const Variable b = Cast(y, dtype);
  return Record("Multiply", Product(a.tensor(), b.tensor()), {&a, &b},
                [a = Saved(a), b = Saved(b)](Gradients& g) {
                  const Tensor gradient = g.Take();
                  if (g.Needs(0)) g.Give(0, Product(gradient, b.Get()));
                  if (g.Needs(1)) GiveToRepeated(g, Product(gradient, a.Get()), b.Get().elements());
                });
}

Variable Scale(const Variable& x, float factor) {
  RequireFloating("Scale", x);
  const Tensor out = Tensor::EmptyLike(x.tensor());
  Launch(kernels::ScaleAdd{.x = x.tensor(), .factor = factor, .out = out});
  return Record("Scale", out, {&x}, [factor](Gradients& g) {
    const Tensor gradient = g.Take();
    const Tensor scaled = Recycle(gradient);
    Launch(kernels::ScaleAdd{.x = gradient, .factor = factor, .out = scaled});
    g.Give(0, scaled);
  });
}

Variable Cast(const Variable& x, DType dtype) {
  if (!x || x.dtype() == dtype) return x;
  TESSERA_CHECK(IsFloating(x.dtype()) && IsFloating(dtype), "cannot cast ", x.tensor().Describe(),
                " to ", NameOf(dtype));
  const Tensor out = Tensor::Empty(x.device(), x.shape(), dtype);
  Launch(kernels::ScaleAdd{.x = x.tensor(), .out = out});
  return Record("Cast", out, {&x}, [](Gradients& g) { g.Give(0, g.Take()); });
}

Variable Sum(const Variable& x) {
  RequireFloating("Sum", x);
  const Tensor columns = Tensor::Empty(x.device(), {x.shape().columns(), 1}, kFloat32);
  const Tensor out = Tensor::Empty(x.device(), {}, kFloat32);
  Launch(kernels::SumRows{.x = x.tensor().AsMatrix(), .out = columns.Flatten()});
  Launch(kernels::SumRows{.x = columns, .out = out});
  return Record("Sum", out, {&x}, [shape = x.shape(), dtype = x.dtype()](Gradients& g) {
    const Tensor gradient = g.Take();
    const Tensor spread = Tensor::Full(gradient.device(), shape, dtype, 1);
    Launch(kernels::ScaleAdd{.x = spread, .scale = gradient, .out = spread});
    g.Give(0, spread);
  });
}

}  // namespace tessera::ops
