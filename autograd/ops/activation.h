#pragma once

#include "tessera/autograd/variable.h"

namespace tessera::ops {

// In its tanh form, as in GPT-2.
Variable Gelu(const Variable& x);
// silu(gate) * up.
Variable SwiGlu(const Variable& gate, const Variable& up);

}  // namespace tessera::ops
