// A state's tensors as a checkpoint sees them: rows of bytes.
#pragma once

#include "absl/status/statusor.h"
#include "tessera/runtime/state.h"
#include "tessera/tensor/status.h"

namespace tessera {

inline Tensor AsBytes(const Tensor& tensor) {
  return {tensor.storage(), tensor.byte_offset(), {tensor.bytes()}, kUInt8};
}

// Fails unless this rank's part is whole rows of the tensor.
inline absl::StatusOr<int64_t> CountLocalRows(const StateTensor& tensor) {
  const auto& [local, first_row, primary] = tensor.local;
  const int dimension = tensor.local.dimension;
  if (dimension < 0 || dimension >= std::max(tensor.shape.rank(), 1)) {
    return Refusal(tensor.name, tensor.shape.ToString(), " has no dimension ", dimension);
  }
  if (local && local.elements() == 0) return 0;
  const int64_t rows = tensor.shape.rank() == 0 ? 1 : tensor.shape[dimension];
  const int64_t row_elements = rows == 0 ? 0 : tensor.shape.elements() / rows;
  if (!local || row_elements == 0 || local.elements() % row_elements != 0 || first_row < 0 ||
      first_row + local.elements() / row_elements > rows) {
    return Refusal(local.Describe(), " from row ", first_row, " is no part of ", tensor.name,
                   tensor.shape.ToString());
  }
  return local.elements() / row_elements;
}

}  // namespace tessera
