#pragma once

#include "tessera/autograd/variable.h"

namespace tessera::ops {

enum class WeightLayout : uint8_t {
  kOutputsByInputs,  // As in PyTorch's Linear.
  kInputsByOutputs,  // As in GPT-2's files.
};

// [..., inputs] to [..., outputs]. Like every op that has a weight, it computes in the weight's
// dtype.
Variable Linear(const Variable& x, const Variable& weight, const Variable& bias = {},
                WeightLayout layout = WeightLayout::kOutputsByInputs);

}  // namespace tessera::ops
