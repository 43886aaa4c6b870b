#pragma once

#include "tessera/tensor/tensor.h"

namespace tessera::internal {

// Whether this is the 1 with which this thread's backward began, unchanged. A rule that gets it
// need not multiply by it.
bool IsSeedOfBackward(const Tensor& gradient);

}  // namespace tessera::internal
