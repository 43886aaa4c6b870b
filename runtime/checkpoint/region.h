#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "tessera/runtime/state.h"

namespace tessera {

// Some of a tensor's elements, in the order in which a rank holds them. Unlike in `LocalRows`,
// indices count within the whole tensor.
struct TensorRegion {
  // Fails unless this rank's part is whole rows of the tensor, or of its slice.
  static absl::StatusOr<TensorRegion> Of(const StateTensor& tensor);

  // The shape of its elements within a tensor of shape `whole`, with `dimension` left in its place.
  Shape Within(const Shape& whole) const;

  int dimension = 0;  // As in `LocalRows`.
  std::vector<parallel::Range> rows;
  // Of each row; if there are none, all. Only a matrix whose `dimension` is 0 has any.
  std::vector<parallel::Range> columns;
};

}  // namespace tessera
