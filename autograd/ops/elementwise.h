// Arithmetic, with PyTorch's names, broadcasting and promotion of dtypes.
#pragma once

#include "tessera/autograd/parameter.h"
#include "tessera/autograd/variable.h"
#include "tessera/tensor/number.h"

namespace tessera {
namespace ops {

Variable Add(const Variable& x, const Variable& y);
Variable Sub(const Variable& x, const Variable& y);
Variable Mul(const Variable& x, const Variable& y);
Variable Div(const Variable& x, const Variable& y);
// Where the two are equal, each gets half the gradient.
Variable Maximum(const Variable& x, const Variable& y);
Variable Minimum(const Variable& x, const Variable& y);

// With a number, the result has the dtype of x, if that is a float. See `Number` for integers.
Variable Add(const Variable& x, Number y);
Variable Sub(const Variable& x, Number y);
Variable Div(const Variable& x, Number y);
Variable Mul(const Variable& x, Number y);
Variable Pow(const Variable& x, Number exponent);
Variable Clamp(const Variable& x, Number low, Number high);

// Returns x itself if it has that dtype, or is undefined. To an integer it rounds towards zero.
Variable Cast(const Variable& x, DType dtype);

// Overwrites a module's buffer with `value`, which broadcasts to it. A recomputed module assigns
// once, and sees in backward the values that it saw in forward.
void Assign(const Parameter& buffer, const Variable& value);
// The same for a tensor of your own, which activation checkpointing does not track.
void Assign(const Tensor& tensor, const Variable& value);

}  // namespace ops

inline Variable operator-(const Variable& x) { return ops::Mul(x, -1); }
inline Variable operator+(const Variable& x, const Variable& y) { return ops::Add(x, y); }
inline Variable operator-(const Variable& x, const Variable& y) { return ops::Sub(x, y); }
inline Variable operator*(const Variable& x, const Variable& y) { return ops::Mul(x, y); }
inline Variable operator/(const Variable& x, const Variable& y) { return ops::Div(x, y); }
inline Variable operator+(const Variable& x, Number y) { return ops::Add(x, y); }
inline Variable operator-(const Variable& x, Number y) { return ops::Sub(x, y); }
inline Variable operator*(const Variable& x, Number y) { return ops::Mul(x, y); }
inline Variable operator/(const Variable& x, Number y) { return ops::Div(x, y); }
inline Variable operator+(Number x, const Variable& y) { return y + x; }
inline Variable operator-(Number x, const Variable& y) { return -y + x; }
inline Variable operator*(Number x, const Variable& y) { return y * x; }
inline Variable operator/(Number x, const Variable& y) { return ops::Pow(y, -1) * x; }

}  // namespace tessera
