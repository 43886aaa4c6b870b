#pragma once

#include "tessera/tensor/kernel.h"

namespace tessera::kernels {

// The first elements of x[o, :, i] in sorted order, as many as `indices` has room for. The sort is
// stable, NaN counts as the largest value, and -0 equals 0. Tensors are [outer, length, inner], of
// any dtype, and a length fits into int32.
struct SortAlong {
  In x;
  Out values;   // Optional.
  Out indices;  // int32.
  bool descending = false;
  Out workspace;
  int64_t WorkspaceBytes(const DeviceTraits& device) const;
  TESSERA_KERNEL(SortAlong, x, values, indices, workspace);

  int64_t lines() const { return x.shape()[0] * x.shape()[2]; }
  int64_t length() const { return x.shape()[1]; }
  int64_t kept() const { return indices.shape()[1]; }
  // Of a `SortKey` in sort_math.h.
  int64_t key_bytes() const { return x.dtype() == kInt64 ? 16 : 8; }
};

}  // namespace tessera::kernels
