// NCCL's element types, and its arithmetic on them.
#pragma once

#include <nccl.h>

#include <cstddef>
#include <span>

#include "tessera/tensor/dtype.h"

namespace tessera::emulator {

// Both fault on what is not emulated.
DType DTypeFromNccl(ncclDataType_t type);
const char* ReductionName(ncclRedOp_t reduction);

// Folds `parts`, which need no alignment, into `result` from first to last. Every step rounds to
// `dtype`, as it does when partial sums travel round a ring.
void Reduce(ncclRedOp_t reduction, DType dtype, size_t count,
            std::span<const std::byte* const> parts, std::byte* result);

}  // namespace tessera::emulator
