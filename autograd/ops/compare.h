// Comparisons and `Where`. They broadcast. A boolean is a uint8 1 or 0, and any nonzero input
// counts as true.
#pragma once

#include <concepts>

#include "tessera/autograd/variable.h"
#include "tessera/tensor/number.h"

namespace tessera::ops {

// A tensor or a scalar.
struct VariableOrNumber {
  // NOLINTBEGIN(google-explicit-constructor)
  template <std::convertible_to<Number> Source>
  VariableOrNumber(Source number) : number(number) {}
  template <std::convertible_to<Variable> Source>
  VariableOrNumber(const Source& source) : variable(source), is_number(false) {}
  // NOLINTEND(google-explicit-constructor)

  Variable variable;
  Number number;
  bool is_number = true;  // Tells a number from an undefined tensor.
};

Variable Eq(const Variable& x, const VariableOrNumber& y);
Variable Ne(const Variable& x, const VariableOrNumber& y);
Variable Lt(const Variable& x, const VariableOrNumber& y);
Variable Le(const Variable& x, const VariableOrNumber& y);
Variable Gt(const Variable& x, const VariableOrNumber& y);
Variable Ge(const Variable& x, const VariableOrNumber& y);

Variable LogicalAnd(const Variable& x, const Variable& y);
Variable LogicalOr(const Variable& x, const Variable& y);
Variable LogicalNot(const Variable& x);

// x where the condition holds, and y elsewhere. Two numbers give fp32.
Variable Where(const Variable& condition, const VariableOrNumber& x, const VariableOrNumber& y);

}  // namespace tessera::ops
