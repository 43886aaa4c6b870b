#pragma once

#include <optional>

#include "tessera/autograd/fused.h"
#include "tessera/models/decoder/config.h"

namespace tessera {

// SwiGLU or GeGLU.
class GatedMlp : public FeedForward {
 public:
  GatedMlp(const Place& place, const DecoderConfig& config);

 private:
  Variable Forward(const Variable& x, const Variable& residual) override;

  std::optional<Linear> gate_, up_, down_;
  fused::MlpLayers layers_;
};

}  // namespace tessera
