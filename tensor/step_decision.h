#pragma once

#include <cstdint>

namespace tessera {

// Whether to apply an optimizer step and how to scale its gradients. It is computed on the device
// from all ranks' losses and gradients, and read by the optimizer kernel. Stored in a tensor as
// `kWords` int64 values.
struct StepDecision {
  static constexpr int kWords = 5;

  double loss;  // The weighted mean; zero if `weight` is zero.
  double weight;
  double gradient_norm;   // Of the mean gradient, before clipping.
  double gradient_scale;  // Turns a summed gradient into the clipped mean.
  int64_t applies;        // 0 skips the step: `weight` is zero or a value is not finite.
};

}  // namespace tessera
