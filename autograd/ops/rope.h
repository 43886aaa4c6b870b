#pragma once

#include <span>

#include "tessera/autograd/variable.h"

namespace tessera::ops {

// The cosines and sines of positions [0, length), times `scale`. The table rotates twice as many
// elements as there are `frequencies`; see rope_frequencies.h. It waits for the device, so make it
// once.
Tensor RopeTable(Device& device, std::span<const float> frequencies, int64_t length,
                 float scale = 1);

// Rotates each head of x, which is [batch, length, heads * head_dim]. The table may be longer. A
// `head_dim` of 0 stands for the table's width. Of a wider head, only the first elements are
// rotated, and the rest are unchanged.
//
// To give each token a position of its own, as packed documents need, pass a table of [batch,
// length, width]: `Embedding(positions, table).tensor()`.
Variable Rope(const Variable& x, const Tensor& table, int64_t head_dim = 0);

}  // namespace tessera::ops
