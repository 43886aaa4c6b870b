// Sums. The order of additions depends only on shapes, so results are bitwise reproducible.
#pragma once

#include <vector>

#include "tessera/tensor/kernel.h"

namespace tessera::kernels {

// out[c] = the sum of x[r, c] over all rows r; zero if there are none.
struct SumRows {
  In x;      // fp32 or bf16 [rows, columns].
  Sink out;  // fp32 [columns].
  Out workspace;
  int64_t WorkspaceBytes(const DeviceTraits& device) const;
  TESSERA_KERNEL(SumRows, x, out, workspace);
};

// For each item, out = (((start + parts[0]) + parts[1]) + ...) in fp32, strictly from left to
// right, where `start` is `out` itself when accumulating and +0 otherwise.
struct SumInOrder {
  struct Item {
    In parts;  // fp32 or bf16 [count, elements].
    Sink out;  // fp32 [elements].
    TESSERA_OPERANDS(parts, out)
  };
  std::vector<Item> items;
  TESSERA_KERNEL(SumInOrder, items);
};

// Adds one fp32 value to an `ExactSum`.
struct AddExactly {
  In value;
  InOut sum;
  TESSERA_KERNEL(AddExactly, value, sum);
};

// Adds the squares of many fp32 matrices to an `ExactSum`. Each row is cut into pieces of `kPiece`
// elements, and a piece is summed in fp32 in an order that depends on its length alone, not on its
// address. So the total has the same bits however the rows are divided among ranks.
struct AddSquares {
  static constexpr int64_t kPiece = 4096;
  std::vector<In> matrices;
  InOut sum;
  Out workspace;
  int64_t WorkspaceBytes(const DeviceTraits& device) const;
  TESSERA_KERNEL(AddSquares, sum, matrices, workspace);
};

}  // namespace tessera::kernels
