// Activations. All operands of a kernel share size and dtype, and an output may be the very same
// memory as an input. The formulas are in activation_math.inc.
#pragma once

#include "tessera/tensor/kernel.h"

namespace tessera::kernels {

struct GeluForward {
  In x;
  Out y;
  TESSERA_KERNEL(GeluForward, x, y);
};

struct GeluBackward {
  In x;
  In y_gradient;
  Out x_gradient;
  TESSERA_KERNEL(GeluBackward, x, y_gradient, x_gradient);
};

// y = silu(gate) * up.
struct SwiGluForward {
  In gate;
  In up;
  Out y;
  TESSERA_KERNEL(SwiGluForward, gate, up, y);
};

struct SwiGluBackward {
  In gate;
  In up;
  In y_gradient;
  Out gate_gradient;
  Out up_gradient;
  TESSERA_KERNEL(SwiGluBackward, gate, up, y_gradient, gate_gradient, up_gradient);
};

}  // namespace tessera::kernels
