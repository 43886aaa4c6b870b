// Functions of each element of a tensor. Of integers, `Abs`, `Sign` and `Relu` give integers, and
// the others fp32.
#pragma once

#include "tessera/autograd/variable.h"

namespace tessera::ops {

Variable Abs(const Variable& x);
Variable Sign(const Variable& x);  // It has no gradient.
Variable Exp(const Variable& x);
Variable Log(const Variable& x);
Variable Sqrt(const Variable& x);
Variable Rsqrt(const Variable& x);
Variable Sin(const Variable& x);
Variable Cos(const Variable& x);
Variable Tanh(const Variable& x);
Variable Sigmoid(const Variable& x);
Variable Relu(const Variable& x);
Variable Silu(const Variable& x);
Variable Erf(const Variable& x);
// log(1 + exp(beta * x)) / beta, or x itself where beta * x is above the threshold.
Variable Softplus(const Variable& x, float beta = 1, float threshold = 20);

}  // namespace tessera::ops
