#pragma once

#include "tessera/tensor/kernel.h"

namespace tessera::kernels {

// Rotary position embedding. In each head, elements i and i + head_dim / 2 form the pair (a, b),
// which becomes (a cos - b sin, b cos + a sin).
struct Rope {
  In x;      // [batch, length, width], with its heads side by side.
  In table;  // fp32 [length, head_dim]: for each position, its cosines and then its sines.
  Out y;     // Like x, and may alias it.
  bool inverse = false;       // Rotates the other way, which is also the backward.
  int64_t spare_columns = 0;  // At the end of each row. They are neither read nor written.
  TESSERA_KERNEL(Rope, x, table, y);
};

}  // namespace tessera::kernels
