#pragma once

#include <span>

#include "tessera/autograd/variable.h"

namespace tessera::ops {

// The cosines and sines of positions [0, length), for heads of twice as many elements as there are
// `frequencies`. It waits for the device, so make it once.
Tensor RopeTable(Device& device, std::span<const float> frequencies, int64_t length);

// Rotates each head of x, which is [batch, length, heads * head_dim]. The table may be longer.
Variable Rope(const Variable& x, const Tensor& table);

}  // namespace tessera::ops
