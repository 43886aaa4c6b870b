#include "tessera/autograd/ops/compare.h"

#include "tessera/autograd/ops/strided.h"

namespace tessera::ops {
namespace {

Variable Compare(const char* op, Formula formula, const VariableOrNumber& x,
                 const VariableOrNumber& y) {
  // A number is rounded as the tensor's own elements were, so that Eq(x, 0.1) can hold.
  const DType dtype = (x.variable ? x : y).variable.dtype();
  Number number = (x.variable ? y : x).number;
  const auto rounded = static_cast<float>(number.real);
  if (IsFloating(dtype)) {
    WithFloatType(dtype, [&]<typename T>(T) { number = static_cast<float>(T(rounded)); });
  }
  return Apply(op, formula, kUInt8, x.variable.tensor(), y.variable.tensor(), {}, number);
}

}  // namespace

Variable Eq(const Variable& x, const VariableOrNumber& y) {
  return Compare("Eq", Formula::kEq, x, y);
}
Variable Ne(const Variable& x, const VariableOrNumber& y) {
  return Compare("Ne", Formula::kNe, x, y);
}
Variable Lt(const Variable& x, const VariableOrNumber& y) {
  return Compare("Lt", Formula::kLt, x, y);
}
Variable Le(const Variable& x, const VariableOrNumber& y) {
  return Compare("Le", Formula::kLe, x, y);
}
Variable Gt(const Variable& x, const VariableOrNumber& y) {
  return Compare("Gt", Formula::kLt, y, x);
}
Variable Ge(const Variable& x, const VariableOrNumber& y) {
  return Compare("Ge", Formula::kLe, y, x);
}

Variable LogicalAnd(const Variable& x, const Variable& y) {
  return Compare("LogicalAnd", Formula::kAnd, x, y);
}
Variable LogicalOr(const Variable& x, const Variable& y) {
  return Compare("LogicalOr", Formula::kOr, x, y);
}
Variable LogicalNot(const Variable& x) { return Eq(x, 0); }

Variable Where(const Variable& condition, const VariableOrNumber& x, const VariableOrNumber& y) {
  TESSERA_CHECK(condition, "Where was given an undefined condition");
  if (!x.variable && !y.variable) {
    return Where(condition,
                 Tensor::Full(condition.device(), {}, kFloat32, static_cast<float>(x.number.real)),
                 y);
  }
  const Number number = (x.variable ? y : x).number;
  const DType dtype = x.variable && y.variable
                          ? Promote(x.variable, y.variable)
                          : Promote((x.variable ? x : y).variable.dtype(), number);
  // Beside a float, the kernel would round large integers.
  if (IsFloating(condition.dtype()) && dtype == kInt64) return Where(Ne(condition, 0), x, y);
  const Tensor out = Apply("Where", Formula::kWhere, dtype, condition.tensor(), x.variable.tensor(),
                           y.variable.tensor(), number);
  return Record(
      "Where", out, {&x.variable, &y.variable},
      [condition = Saved(condition), x = x.variable.shape(), y = y.variable.shape()](Gradients& g) {
        const Tensor gradient = g.Take();
        if (g.Needs(0)) GiveSummed(g, 0, x, Where(condition.Get(), gradient, 0).tensor());
        if (g.Needs(1)) GiveSummed(g, 1, y, Where(condition.Get(), 0, gradient).tensor());
      });
}

}  // namespace tessera::ops
