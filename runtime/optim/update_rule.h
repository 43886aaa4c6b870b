#pragma once

#include <functional>
#include <string>

#include "tessera/runtime/optim/optimizer.h"

namespace tessera::internal {

// The maths of an optimizer, such as AdamW's. It knows nothing of ranks, clipping or offload.
struct UpdateRule {
  std::string name;            // Prefixes its state in checkpoints.
  double weight_decay = 0;     // For matrices whose `ParameterSet` names none.
  int moments = 0;             // Tensors of optimizer state for each parameter.
  bool writes_copies = false;  // As in `Optimizer::Settings`.
  std::function<void(const StepUpdate&)> update;
};

}  // namespace tessera::internal
