#pragma once

#include "tessera/tensor/kernel.h"

namespace tessera::kernels {

// c[m, n] = op(a)[m, k] * op(b)[k, n] + bias[n], summed in fp32.
//
// The matrices are row-major, and the stride of each is its tensor's `columns()`. That may be more
// than the product uses; the rest of each row is then neither read nor written.
struct Gemm {
  In a;
  In b;     // Of a's dtype.
  In bias;  // Optional; of a's dtype.
  Sink c;   // Of a's dtype, or fp32.
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  bool transpose_a = false;
  bool transpose_b = false;
  // More than one takes that many matrices, one after another, from each operand. There is no bias
  // then, and no extent is zero.
  int64_t batch = 1;
  Out workspace;
  double Flops() const { return 2.0 * batch * m * n * k; }
  int64_t WorkspaceBytes(const DeviceTraits& device) const;
  TESSERA_KERNEL(Gemm, a, b, bias, c, workspace);
};

}  // namespace tessera::kernels
