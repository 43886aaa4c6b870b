#pragma once

#include "tessera/autograd/variable.h"

namespace tessera::ops {

// As PyTorch's: [..., m, k] times [..., k, n], where the leading dimensions broadcast and a vector
// counts as one row on the left and as one column on the right. It sums in fp32.
Variable Matmul(const Variable& x, const Variable& y);

}  // namespace tessera::ops
