#pragma once

#include <cstdint>

namespace tessera {

// What the device has concluded from all ranks' losses and gradients, for an optimizer's kernel to
// read. In a tensor it is `kWords` int64 values.
struct StepDecision {
  static constexpr int kWords = 5;

  double loss;  // The mean; zero when the weight is.
  double weight;
  double gradient_norm;   // Of the mean gradient, before clipping.
  double gradient_scale;  // Turns a summed gradient into the clipped mean.
  int64_t applies;        // 0 if the weight is zero or anything is not finite.
};

}  // namespace tessera
