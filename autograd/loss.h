#pragma once

#include <map>
#include <string>

#include "tessera/autograd/variable.h"

namespace tessera {

// A sum of losses, and the weight by which to divide it: for a language model, its count of
// targets. Backward gives the gradient of the sum. The optimizer divides by the total weight of all
// ranks and micro-batches, so the result is their true mean however unevenly they are filled.
struct Loss {
  static constexpr int kMostMetrics = 16;

  Variable sum;   // One element.
  Tensor weight;  // One fp32 element; 1 if undefined.
  // Other sums to report, of one element each. They are divided by the same weight.
  std::map<std::string, Tensor> metrics;

  void Backward() const;
  // For a rank that has run out of samples and ran forward on a padding sample. Fires the backward
  // hooks, so that the rank joins every collective, but computes no gradient and adds no loss.
  void SkipBackward() const;
};

}  // namespace tessera
