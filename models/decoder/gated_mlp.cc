#include "tessera/models/decoder/gated_mlp.h"

namespace tessera {

GatedMlp::GatedMlp(const Place& place, const DecoderConfig& config)
    : FeedForward(place),
      layers_{.nonlinearity = config.nonlinearity, .joined_gate = config.joined_gate} {
  const auto linear = [&](int64_t inputs, int64_t outputs) {
    return LinearOptions{inputs, outputs, config.mlp_bias, Init::Normal(config.init_deviation)};
  };
  if (config.joined_gate) {
    layers_.up = &up_.emplace(Child("gate_up_proj"), linear(config.width, 2 * config.mlp_width));
  } else {
    layers_.gate = &gate_.emplace(Child("gate_proj"), linear(config.width, config.mlp_width));
    layers_.up = &up_.emplace(Child("up_proj"), linear(config.width, config.mlp_width));
  }
  layers_.down = &down_.emplace(Child("down_proj"), linear(config.mlp_width, config.width));
}

Variable GatedMlp::Forward(const Variable& x, const Variable& residual) {
  return fused::Mlp(x, layers_, residual);
}

}  // namespace tessera
