#pragma once

#include "tessera/tensor/tensor.h"

namespace tessera::internal {

// Whether `gradient` is the unmodified 1 from which this thread's backward started. A rule that
// gets it can skip multiplying by it.
bool IsSeedOfBackward(const Tensor& gradient);

}  // namespace tessera::internal
