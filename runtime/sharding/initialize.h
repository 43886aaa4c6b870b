#pragma once

#include "tessera/runtime/sharding/layout.h"

namespace tessera {

// Fills `rows`, which are this rank's of the layout's parameter number `index`, by that parameter's
// init rule. Random values are drawn on `device`, wherever the rows are.
absl::Status InitializeRows(Device& device, const Layout& layout, size_t index,
                            const Parameter& parameter, const Tensor& rows, uint64_t seed);

}  // namespace tessera
