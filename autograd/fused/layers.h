#pragma once

#include <optional>
#include <vector>

#include "tessera/autograd/layers/linear.h"
#include "tessera/autograd/ops/projection.h"

namespace tessera::internal {

class FusedLayers {
 public:
  // The layers' parameters as one projection, or nothing if that would differ from calling each
  // layer, as with hooks or an adapter.
  static std::optional<ops::Projection> Join(const std::vector<Linear*>& layers);
};

}  // namespace tessera::internal
