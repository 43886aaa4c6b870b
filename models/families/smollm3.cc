// SmolLM3: Llama with some layers that have no RoPE, and may have a window instead.
#include "tessera/models/families/families.h"

namespace tessera {

DecoderConfig ReadSmolLm3(ConfigReader& in) {
  in.SetDefaults({{"num_key_value_heads", 4},
                  {"max_position_embeddings", 32768},
                  {"pad_token_id", 128004},
                  {"tie_word_embeddings", true}});
  DecoderConfig config = ReadCommonKeys(in);
  config.nonlinearity = ReadActivation(in);
  config.ropes = {ReadRope(in, config.head_dim, {.default_theta = 2e6})};
  ReadAttentionBias(in, config);
  config.mlp_bias = in.Switch("mlp_bias", false);

  std::vector<BlockConfig>& blocks = config.blocks;
  if (in.Has("no_rope_layers")) {
    // Despite the key's name, a 1 means that the layer has RoPE.
    const std::vector<int> has_rope = in.Bits("no_rope_layers", blocks.size());
    for (size_t i = 0; i < blocks.size(); ++i) {
      if (has_rope[i] == 0) blocks[i].rope.reset();
    }
  } else {
    const size_t interval = in.Count("no_rope_layer_interval", 4);
    for (size_t i = interval - 1; i < blocks.size(); i += interval) blocks[i].rope.reset();
  }
  const bool slides = in.Switch("use_sliding_window", false) && in.Has("sliding_window");
  ReadWindows(in, config, [&](int64_t layer) { return slides && !blocks[layer].rope; });
  return config;
}

}  // namespace tessera
