// Concatenation along the first dimension. Parameters that are adjacent in their parameter group's
// buffer need only a view. Others are copied, so that the GEMM and its result are bitwise the same
// either way: the padding between two parameters depends on the number of ranks.
#pragma once

#include <span>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "tessera/tensor/tensor.h"

namespace tessera::ops {

// The parts differ only in their first extent.
Tensor Stacked(std::span<const Tensor> parts);

// Calls `write` once, with a destination that is the concatenation of `parts`.
void WriteStacked(std::span<const Destination> parts,
                  absl::FunctionRef<void(const Destination&)> write);

// `Stacked` for the tensors of `parts`; undefined if there are none.
template <typename Parts, typename TensorOf>
Tensor StackOf(const Parts& parts, TensorOf tensor_of) {
  absl::InlinedVector<Tensor, 3> tensors;
  for (const auto& part : parts) tensors.push_back(std::invoke(tensor_of, part));
  return tensors.empty() ? Tensor() : Stacked(tensors);
}

}  // namespace tessera::ops
