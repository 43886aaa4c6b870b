// Elementwise arithmetic. All of it is done in fp32 and rounded once, when stored. An output may
// alias an input (in place).
#pragma once

#include "tessera/tensor/kernel.h"

namespace tessera::kernels {

// out = factor * scale * x + addend, each tensor fp32 or bf16: cast, scale, add and accumulate.
struct ScaleAdd {
  In x;
  In addend;  // Optional. Repeated if shorter than x; its size divides that of x.
  In scale;   // Optional: one fp32 value. Scaling in place by exactly 1 touches no memory.
  float factor = 1;
  Out out;
  TESSERA_KERNEL(ScaleAdd, x, addend, scale, out);
};

// out = x * y, in one dtype.
struct Multiply {
  In x;
  In y;  // Repeated if shorter than x; its size divides that of x.
  Out out;
  TESSERA_KERNEL(Multiply, x, y, out);
};

}  // namespace tessera::kernels
