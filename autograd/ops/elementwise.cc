#include "tessera/autograd/ops/elementwise.h"

#include <algorithm>

#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/compare.h"
#include "tessera/autograd/ops/strided.h"
#include "tessera/autograd/recomputation.h"
#include "tessera/tensor/kernels/elementwise.h"
#include "tessera/tensor/launch.h"

namespace tessera {
namespace ops {
namespace {

// Whether the tuned kernels apply: they take floats, and repeat y along the leading dimensions of
// x.
bool RepeatsAlong(const Variable& x, const Variable& y) {
  const auto outer = x.shape().extents();
  const auto inner = y.shape().extents();
  return IsFloating(x.dtype()) && IsFloating(y.dtype()) && inner.size() <= outer.size() &&
         std::ranges::equal(inner, outer.last(inner.size()));
}

Tensor WithNumber(const char* op, Formula formula, DType dtype, const Variable& x, Number number) {
  RequireDefined(op, "x", x);
  return Apply(op, formula, dtype, x.tensor(), {}, {}, number);
}

Tensor Combined(const char* op, Formula formula, const Variable& x, const Variable& y) {
  RequireDefined(op, "x", x);
  RequireDefined(op, "y", y);
  DType dtype = Promote(x, y);
  if (formula == Formula::kDiv && !IsFloating(dtype)) dtype = kFloat32;
  const bool adds = formula == Formula::kAdd;
  const bool is_tuned = adds || (formula == Formula::kMul && x.dtype() == y.dtype());
  if (!is_tuned || !RepeatsAlong(x, y)) {
    return Apply(op, formula, dtype, x.tensor(), y.tensor());
  }
  Tensor out = Tensor::Empty(x.device(), x.shape(), dtype);
  if (adds) {
    Launch(kernels::ScaleAdd{.x = x.tensor(), .addend = y.tensor(), .out = out});
  } else {
    Launch(kernels::Multiply{.x = x.tensor(), .y = y.tensor(), .out = out});
  }
  return out;
}

Variable Offset(const char* op, Formula formula, const Variable& x, Number y) {
  return Record(op, WithNumber(op, formula, Promote(x.dtype(), y), x, y), {&x},
                [](Gradients& g) { g.Give(0, g.Take()); });
}

Variable Extreme(const char* op, Formula formula, const Variable& x, const Variable& y) {
  return Record(op, Combined(op, formula, x, y), {&x, &y},
                [formula, x = Saved(x), y = Saved(y)](Gradients& g) {
                  const Variable gradient = g.Take();
                  // Selected, not multiplied: an infinite gradient times zero would be NaN.
                  const Variable share = Where(Eq(x.Get(), y.Get()), gradient * 0.5, gradient);
                  const auto give = [&](int input, const Variable& own, const Variable& other) {
                    if (!g.Needs(input)) return;
                    const Variable loses =
                        formula == Formula::kMaximum ? Lt(own, other) : Gt(own, other);
                    GiveSummed(g, input, own.shape(), Where(loses, 0, share).tensor());
                  };
                  give(0, x.Get(), y.Get());
                  give(1, y.Get(), x.Get());
                });
}

}  // namespace

Variable Add(const Variable& x, const Variable& y) {
  return Record("Add", Combined("Add", Formula::kAdd, x, y), {&x, &y},
                [x = x.shape(), y = y.shape()](Gradients& g) {
                  Tensor gradient = g.Take();
                  GiveSummed(g, 1, y, gradient);
                  GiveSummed(g, 0, x, std::move(gradient));
                });
}

Variable Sub(const Variable& x, const Variable& y) {
  return Record("Sub", Combined("Sub", Formula::kSub, x, y), {&x, &y},
                [x = x.shape(), y = y.shape()](Gradients& g) {
                  Tensor gradient = g.Take();
                  if (g.Needs(1)) GiveSummed(g, 1, y, Mul(gradient, -1).tensor());
                  GiveSummed(g, 0, x, std::move(gradient));
                });
}

Variable Mul(const Variable& x, const Variable& y) {
  const Saved saved_x = y.requires_gradient() ? Saved(x) : Saved();
  const Saved saved_y = x.requires_gradient() ? Saved(y) : Saved();
  return Record("Mul", Combined("Mul", Formula::kMul, x, y), {&x, &y},
                [saved_x, saved_y, x = x.shape(), y = y.shape()](Gradients& g) {
                  const Tensor gradient = g.Take();
                  if (g.Needs(0)) GiveSummed(g, 0, x, Mul(gradient, saved_y.Get()).tensor());
                  if (g.Needs(1)) GiveSummed(g, 1, y, Mul(gradient, saved_x.Get()).tensor());
                });
}

Variable Div(const Variable& x, const Variable& y) {
  const Tensor out = Combined("Div", Formula::kDiv, x, y);
  const Saved quotient = y.requires_gradient() ? Saved(out) : Saved();
  return Record("Div", out, {&x, &y}, [quotient, x = x.shape(), y = Saved(y)](Gradients& g) {
    const Variable scaled = Div(g.Take(), y.Get());
    if (g.Needs(1)) GiveSummed(g, 1, y.Get().shape(), (-scaled * quotient.Get()).tensor());
    GiveSummed(g, 0, x, scaled.tensor());
  });
}

Variable Maximum(const Variable& x, const Variable& y) {
  return Extreme("Maximum", Formula::kMaximum, x, y);
}

Variable Minimum(const Variable& x, const Variable& y) {
  return Extreme("Minimum", Formula::kMinimum, x, y);
}

Variable Add(const Variable& x, Number y) { return Offset("Add", Formula::kAdd, x, y); }

Variable Sub(const Variable& x, Number y) { return Offset("Sub", Formula::kSub, x, y); }

Variable Div(const Variable& x, Number y) {
  return Record("Div", WithNumber("Div", Formula::kDiv, Promote(x.dtype(), y.real), x, y), {&x},
                [y](Gradients& g) { g.Give(0, Div(g.Take(), y).tensor()); });
}

Variable Mul(const Variable& x, Number y) {
  if (!x || !IsFloating(x.dtype())) {
    return WithNumber("Mul", Formula::kMul, Promote(x.dtype(), y), x, y);
  }
  const auto factor = static_cast<float>(y.real);
  const Tensor out = Tensor::EmptyLike(x.tensor());
  Launch(kernels::ScaleAdd{.x = x.tensor(), .factor = factor, .out = out});
  return Record("Mul", out, {&x}, [factor](Gradients& g) {
    const Tensor gradient = g.Take();
    const Tensor scaled = Recycle(gradient);
    Launch(kernels::ScaleAdd{.x = gradient, .factor = factor, .out = scaled});
    g.Give(0, scaled);
  });
}

Variable Pow(const Variable& x, Number exponent) {
  const DType dtype = Promote(x.dtype(), exponent.real < 0 ? Number(exponent.real) : exponent);
  return Record(
      "Pow", WithNumber("Pow", Formula::kPow, dtype, x, exponent), {&x},
      [exponent = exponent.real, x = Saved(x)](Gradients& g) {
        const Variable gradient = Mul(g.Take(), exponent);
        g.Give(0, (exponent == 0 ? gradient : gradient * Pow(x.Get(), exponent - 1)).tensor());
      });
}

Variable Clamp(const Variable& x, Number low, Number high) {
  const DType dtype = Promote(Promote(x.dtype(), low), high);
  const Tensor raised = WithNumber("Clamp", Formula::kMaximum, dtype, x, low);
  return Record(
      "Clamp", WithNumber("Clamp", Formula::kMinimum, dtype, raised, high), {&x},
      [low, high, x = Saved(x)](Gradients& g) {
        g.Give(0, Where(LogicalAnd(Ge(x.Get(), low), Le(x.Get(), high)), g.Take(), 0).tensor());
      });
}

Variable Cast(const Variable& x, DType dtype) {
  if (!x || x.dtype() == dtype) return x;
  if (!IsFloating(x.dtype()) || !IsFloating(dtype))
    return Apply("Cast", Formula::kCopy, dtype, x.tensor());
  const Tensor out = Tensor::Empty(x.device(), x.shape(), dtype);
  Launch(kernels::ScaleAdd{.x = x.tensor(), .out = out});
  return Record("Cast", out, {&x}, [](Gradients& g) { g.Give(0, g.Take()); });
}

void Assign(const Parameter& buffer, const Variable& value) {
  TESSERA_CHECK(buffer && buffer.is_buffer(), "Assign changes only buffers, and ",
                buffer ? buffer.name() : "an absent parameter", " is not one");
  const Tensor tensor = buffer.value().tensor();
  Recomputation::BeforeAssigning(buffer);
  Assign(tensor, value);
}

void Assign(const Tensor& tensor, const Variable& value) {
  RequireDefined("Assign", "tensor", tensor);
  RequireDefined("Assign", "value", value);
  const Shape& shape = tensor.shape();
  RequireCompatible(BroadcastShape("Assign", {tensor, value.tensor()}) == shape, "Assign", tensor,
                    value);
  CopyStrided(value.tensor(), StridesOf(value.shape(), shape), tensor, StridesOf(shape, shape),
              shape);
}

}  // namespace ops
}  // namespace tessera
