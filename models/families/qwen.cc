// Qwen2 and Qwen2.5 have biases on query, key and value. Qwen3 has QK-norm instead.
#include "tessera/models/families/families.h"

namespace tessera {
namespace {

DecoderConfig ReadQwen(ConfigReader& in) {
  in.SetDefaults(
      {{"num_key_value_heads", 32}, {"max_position_embeddings", 32768}, {"sliding_window", 4096}});
  DecoderConfig config = ReadCommonKeys(in);
  config.nonlinearity = ReadActivation(in);
  config.ropes = {ReadRope(in, config.head_dim)};
  if (in.Switch("use_sliding_window", false)) {
    // Despite its name, this is the number of layers before the first with a window.
    const int64_t first = in.Integer("max_window_layers", 28);
    ReadWindows(in, config,
                [&](int64_t layer) { return in.Has("sliding_window") && layer >= first; });
  } else {
    RequireLayerType(in, kFullAttention, "\"use_sliding_window\" is false");
  }
  return config;
}

}  // namespace

DecoderConfig ReadQwen2(ConfigReader& in) {
  DecoderConfig config = ReadQwen(in);
  config.query_key_value_bias = true;
  return config;
}

DecoderConfig ReadQwen3(ConfigReader& in) {
  in.SetDefaults({{"head_dim", 128}});
  DecoderConfig config = ReadQwen(in);
  ReadAttentionBias(in, config);
  config.query_key_norm = QueryKeyNorm::kPerHead;
  return config;
}

}  // namespace tessera
