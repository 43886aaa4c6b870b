#pragma once

#include "tessera/tensor/kernels/experts.h"

namespace tessera::cpu {

// Enough for any routing.
int64_t GroupedWorkspaceBytes(const kernels::GroupedGemm& k);
int64_t GroupedWorkspaceBytes(const kernels::GroupedWeightGradient& k);

}  // namespace tessera::cpu
