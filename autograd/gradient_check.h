#pragma once

#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "tessera/autograd/variable.h"

namespace tessera {

struct GradientCheckOptions {
  float step = 1.0F / 64;
  double tolerance = 2e-3;  // Relative to the largest element of an input's gradient.
};

using Differentiable = std::function<Variable(const std::vector<Variable>& inputs)>;

// Compares what backward gives with central differences, for every element of every input, and
// names the first that disagrees. The inputs are fp32 and small: each element costs four calls.
absl::Status CheckGradients(const Differentiable& function, const std::vector<Tensor>& inputs,
                            const GradientCheckOptions& options = {});

}  // namespace tessera
