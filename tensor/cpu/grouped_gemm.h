#pragma once

#include "tessera/tensor/kernels/grouped_call.h"

namespace tessera::cpu {

// Enough for any routing.
int64_t GroupedWorkspaceBytes(const kernels::GroupedProblem& problem);

}  // namespace tessera::cpu
