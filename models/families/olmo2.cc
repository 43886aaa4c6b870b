// OLMo 2: norms after the sublayers instead of before them, and QK-norm across all heads.
#include "tessera/models/families/families.h"

namespace tessera {

DecoderConfig ReadOlmo2(ConfigReader& in) {
  in.SetDefaults({{"max_position_embeddings", 2048}, {"rms_norm_eps", 1e-5}, {"pad_token_id", 1}});
  DecoderConfig config = ReadCommonKeys(in);
  config.nonlinearity = ReadActivation(in);
  config.ropes = {ReadRope(in, config.head_dim)};
  ReadAttentionBias(in, config);
  config.query_key_norm = QueryKeyNorm::kAcrossHeads;
  config.attention_norms = {.output = "post_attention_layernorm"};
  config.mlp_norms = {.output = "post_feedforward_layernorm"};
  RequireLayerType(in, kFullAttention, "OLMo 2 has no sliding window");
  return config;
}

}  // namespace tessera
