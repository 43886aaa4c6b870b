// Several tensors as one, one below another. Parameters that are neighbours in their group's buffer
// are that already. Others are copied, so that the GEMM, and its bits, are the same either way: how
// much padding lies between two parameters depends on the number of ranks.
#pragma once

#include <span>

#include "absl/functional/function_ref.h"
#include "tessera/tensor/tensor.h"

namespace tessera::ops {

// The parts differ only in their first extent.
Tensor Stacked(std::span<const Tensor> parts);

// Has `write` give one result to all the parts, stacked.
void WriteStacked(std::span<const Destination> parts,
                  absl::FunctionRef<void(const Destination&)> write);

}  // namespace tessera::ops
