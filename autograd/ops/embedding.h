#pragma once

#include <optional>

#include "tessera/autograd/variable.h"

namespace tessera::ops {

// The rows of `table` at integer `indices`: [...] to [..., width]. The indices are on the device
// and are not read back, so one outside the table is no error here: it gives NaN, and the step is
// skipped.
// Lookups of the row `padding` give it no gradient.
Variable Embedding(const Tensor& indices, const Variable& table,
                   std::optional<int64_t> padding = {});

}  // namespace tessera::ops
