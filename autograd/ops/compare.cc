#include "tessera/autograd/ops/compare.h"

#include <cmath>

#include "tessera/autograd/ops/strided.h"

namespace tessera::ops {
namespace {

Variable Compare(const char* op, Formula formula, const VariableOrNumber& x,
                 const VariableOrNumber& y) {
  // A number is rounded as the tensor's own elements were, so that Eq(x, 0.1) can hold.
  const DType dtype = (x.variable ? x : y).variable.dtype();
  double number = (x.variable ? y : x).number;
  if (IsFloating(dtype)) number = static_cast<float>(number);
  if (dtype == kBFloat16) number = static_cast<float>(BFloat16(static_cast<float>(number)));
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
                 Tensor::Full(condition.device(), {}, kFloat32, static_cast<float>(x.number)), y);
  }
  const double number = (x.variable ? y : x).number;
  DType dtype =
      Promote((x.variable ? x : y).variable.dtype(), (y.variable ? y : x).variable.dtype());
  if (!IsFloating(dtype) && (number != std::floor(number) || std::isinf(number))) dtype = kFloat32;
  if (dtype == kUInt8 && (number < 0 || number > UINT8_MAX)) dtype = kInt32;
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
