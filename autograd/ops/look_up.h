#pragma once

#include <optional>

#include "tessera/autograd/variable.h"

namespace tessera::ops {

// `Embedding` in a table that lacks some first and last entries, which give zeros. `indices` count
// from its first row, and `padding` from the first entry of all.
Variable LookUp(const Tensor& indices, const Variable& table, std::optional<int64_t> padding,
                int64_t entries_before, int64_t entries_after);

}  // namespace tessera::ops
