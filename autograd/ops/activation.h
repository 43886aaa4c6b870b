#pragma once

#include "tessera/autograd/variable.h"

namespace tessera::ops {

// The function between an MLP's projections.
enum class Nonlinearity : uint8_t {
  kSilu,
  kGelu,  // In its tanh form.
  kExactGelu,
};

// In its tanh form, as in GPT-2.
Variable Gelu(const Variable& x);
// x * (1 + erf(x / sqrt(2))) / 2, which is PyTorch's default.
Variable ExactGelu(const Variable& x);

// silu(gate) * up.
Variable SwiGlu(const Variable& gate, const Variable& up);
// Gelu(gate) * up, as in Gemma.
Variable GeGlu(const Variable& gate, const Variable& up);
// ExactGelu(gate) * up.
Variable ExactGeGlu(const Variable& gate, const Variable& up);

}  // namespace tessera::ops
