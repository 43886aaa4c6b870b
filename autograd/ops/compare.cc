#include "tessera/autograd/ops/compare.h"

#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/strided.h"

namespace tessera::ops {
namespace {

enum class Operands : uint8_t { kInOrder, kSwapped };

Variable Compare(const char* op, Formula formula, const Variable& x, const VariableOrNumber& y,
                 Operands operands = Operands::kInOrder) {
  RequireDefined(op, "x", x);
  if (!y.is_number) RequireDefined(op, "y", y.variable);
  // A number is rounded as the tensor's own elements were, so that Eq(x, 0.1) can hold.
  const DType dtype = x.dtype();
  Number number = y.number;
  const auto rounded = static_cast<float>(number.real);
  if (IsFloating(dtype)) {
    WithFloatType(dtype, [&]<typename T>(T) { number = static_cast<float>(T(rounded)); });
  }
  const bool swaps = operands == Operands::kSwapped;
  return Apply(op, formula, kUInt8, (swaps ? y.variable : x).tensor(),
               (swaps ? x : y.variable).tensor(), {}, number);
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
  return Compare("Gt", Formula::kLt, x, y, Operands::kSwapped);
}
Variable Ge(const Variable& x, const VariableOrNumber& y) {
  return Compare("Ge", Formula::kLe, x, y, Operands::kSwapped);
}

Variable LogicalAnd(const Variable& x, const Variable& y) {
  return Compare("LogicalAnd", Formula::kAnd, x, y);
}
Variable LogicalOr(const Variable& x, const Variable& y) {
  return Compare("LogicalOr", Formula::kOr, x, y);
}
Variable LogicalNot(const Variable& x) { return Compare("LogicalNot", Formula::kEq, x, 0); }

Variable Where(const Variable& condition, const VariableOrNumber& x, const VariableOrNumber& y) {
  RequireDefined("Where", "condition", condition);
  if (!x.is_number) RequireDefined("Where", "x", x.variable);
  if (!y.is_number) RequireDefined("Where", "y", y.variable);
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
