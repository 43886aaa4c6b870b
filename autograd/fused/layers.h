#pragma once

#include <optional>
#include <vector>

#include "tessera/autograd/layers/linear.h"
#include "tessera/autograd/ops/projection.h"

namespace tessera::internal {

class FusedLayers {
 public:
  // The layers' parameters as one projection; nothing if that would not do all that calling each of
  // them does.
  static std::optional<ops::Projection> Join(const std::vector<Linear*>& layers);
};

}  // namespace tessera::internal
