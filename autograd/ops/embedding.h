#pragma once

#include "tessera/autograd/variable.h"

namespace tessera::ops {

// The rows of `table` at int32 `indices`: [...] to [..., width]. The indices are on the device and
// are not read back, so one outside the table is no error here: it gives NaN, and the step is
// skipped.
Variable Embedding(const Tensor& indices, const Variable& table);

}  // namespace tessera::ops
