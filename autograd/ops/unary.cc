#include "tessera/autograd/ops/unary.h"

#include <numbers>

#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/compare.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/strided.h"

namespace tessera::ops {
namespace {

enum class Keeps : uint8_t { kInput, kResult };
// The derivative, from whichever of the two is kept.
using Slope = Variable (*)(const Variable&);

Variable Unary(const char* op, Formula formula, const Variable& x, Keeps keeps, Slope slope) {
  RequireDefined(op, "x", x);
  const bool keeps_dtype = IsFloating(x.dtype()) || formula == Formula::kAbs;
  const Tensor y = Apply(op, formula, keeps_dtype ? x.dtype() : kFloat32, x.tensor());
  return Record(op, y, {&x},
                [slope, kept = Saved(keeps == Keeps::kInput ? x.tensor() : y)](Gradients& g) {
                  g.Give(0, Mul(g.Take(), slope(kept.Get())).tensor());
                });
}

}  // namespace

Variable Abs(const Variable& x) { return Unary("Abs", Formula::kAbs, x, Keeps::kInput, Sign); }

Variable Sign(const Variable& x) {
  RequireDefined("Sign", "x", x);
  return Apply("Sign", Formula::kSign, x.dtype(), x.tensor());
}

Variable Exp(const Variable& x) {
  return Unary("Exp", Formula::kExp, x, Keeps::kResult, [](const Variable& y) { return y; });
}

Variable Log(const Variable& x) {
  return Unary("Log", Formula::kLog, x, Keeps::kInput,
               [](const Variable& in) { return Pow(in, -1); });
}

Variable Sqrt(const Variable& x) {
  return Unary("Sqrt", Formula::kSqrt, x, Keeps::kResult,
               [](const Variable& y) { return 0.5 / y; });
}

Variable Rsqrt(const Variable& x) {
  RequireDefined("Rsqrt", "x", x);
  return Pow(x, -0.5);
}

Variable Sin(const Variable& x) { return Unary("Sin", Formula::kSin, x, Keeps::kInput, Cos); }

Variable Cos(const Variable& x) {
  return Unary("Cos", Formula::kCos, x, Keeps::kInput, [](const Variable& in) { return -Sin(in); });
}

Variable Tanh(const Variable& x) {
  return Unary("Tanh", Formula::kTanh, x, Keeps::kResult,
               [](const Variable& y) { return 1 - y * y; });
}

Variable Sigmoid(const Variable& x) {
  return Unary("Sigmoid", Formula::kSigmoid, x, Keeps::kResult,
               [](const Variable& y) { return y * (1 - y); });
}

Variable Relu(const Variable& x) {
  RequireDefined("Relu", "x", x);
  const Tensor y = Apply("Relu", Formula::kMaximum, x.dtype(), x.tensor(), {}, {}, 0);
  return Record("Relu", y, {&x}, [y = Saved(y)](Gradients& g) {
    g.Give(0, Where(Le(y.Get(), 0), 0, g.Take()).tensor());
  });
}

Variable Silu(const Variable& x) {
  RequireDefined("Silu", "x", x);
  return x * Sigmoid(x);
}

Variable Erf(const Variable& x) {
  return Unary("Erf", Formula::kErf, x, Keeps::kInput, [](const Variable& in) {
    const Variable wide = Cast(in, kFloat32);
    return Exp(-wide * wide) * (2 * std::numbers::inv_sqrtpi);
  });
}

Variable Softplus(const Variable& x, float beta, float threshold) {
  RequireDefined("Softplus", "x", x);
  const Tensor y = Apply("Softplus", Formula::kSoftplus, Promote(x.dtype(), beta), x.tensor(), {},
                         Tensor::Full(x.device(), {}, kFloat32, threshold), beta);
  return Record("Softplus", y, {&x}, [beta, threshold, x = Saved(x)](Gradients& g) {
    const Variable scaled = Cast(x.Get(), kFloat32) * beta;
    g.Give(0, Mul(g.Take(), Where(Gt(scaled, threshold), 1, Sigmoid(scaled))).tensor());
  });
}

}  // namespace tessera::ops
