// Arithmetic, with PyTorch's names, broadcasting and promotion of dtypes.
#pragma once

#include "tessera/autograd/variable.h"

namespace tessera {
namespace ops {

Variable Add(const Variable& x, const Variable& y);
Variable Sub(const Variable& x, const Variable& y);
Variable Mul(const Variable& x, const Variable& y);
Variable Div(const Variable& x, const Variable& y);
// Where the two are equal, each gets half the gradient.
Variable Maximum(const Variable& x, const Variable& y);
Variable Minimum(const Variable& x, const Variable& y);

// With a number, the result has the dtype of x, unless that is an integer and the number is not.
Variable Add(const Variable& x, double y);
Variable Mul(const Variable& x, double y);
Variable Pow(const Variable& x, double exponent);
Variable Clamp(const Variable& x, double low, double high);

// Returns x itself if it has that dtype, or is undefined. To an integer it rounds towards zero.
Variable Cast(const Variable& x, DType dtype);

// Overwrites a module's buffer with `value`, which broadcasts to it.
void Assign(const Variable& buffer, const Variable& value);

}  // namespace ops

inline Variable operator-(const Variable& x) { return ops::Mul(x, -1); }
inline Variable operator+(const Variable& x, const Variable& y) { return ops::Add(x, y); }
inline Variable operator-(const Variable& x, const Variable& y) { return ops::Sub(x, y); }
inline Variable operator*(const Variable& x, const Variable& y) { return ops::Mul(x, y); }
inline Variable operator/(const Variable& x, const Variable& y) { return ops::Div(x, y); }
inline Variable operator+(const Variable& x, double y) { return ops::Add(x, y); }
inline Variable operator-(const Variable& x, double y) { return ops::Add(x, -y); }
inline Variable operator*(const Variable& x, double y) { return ops::Mul(x, y); }
Variable operator/(const Variable& x, double y);
inline Variable operator+(double x, const Variable& y) { return y + x; }
inline Variable operator-(double x, const Variable& y) { return -y + x; }
inline Variable operator*(double x, const Variable& y) { return y * x; }
inline Variable operator/(double x, const Variable& y) { return ops::Pow(y, -1) * x; }

}  // namespace tessera
