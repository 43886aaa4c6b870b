#pragma once

#include "tessera/autograd/variable.h"

namespace tessera::ops {

// `Rope` of all but the last `spare_columns` of each row; in place if nothing else refers to x.
Variable Rotate(Variable x, const Tensor& whole_table, int64_t spare_columns, int64_t head_dim = 0);

}  // namespace tessera::ops
