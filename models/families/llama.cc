// Llama 1 to 3, and the many models that use its config, such as SmolLM2.
#include "tessera/models/families/families.h"

namespace tessera {

DecoderConfig ReadLlama(ConfigReader& in) {
  in.SetDefaults({{"max_position_embeddings", 2048}});
  DecoderConfig config = ReadCommonKeys(in);
  config.nonlinearity = ReadActivation(in);
  config.ropes = {ReadRope(in, config.head_dim)};
  ReadAttentionBias(in, config);
  config.mlp_bias = in.Switch("mlp_bias", false);
  RequireLayerType(in, kFullAttention, "Llama has no sliding window");
  return config;
}

}  // namespace tessera
