// Mistral and Ministral: Llama without biases, and with a sliding window unless that is null.
#include "tessera/models/families/families.h"

namespace tessera {

DecoderConfig ReadMistral(ConfigReader& in) {
  in.SetDefaults(
      {{"num_key_value_heads", 8}, {"max_position_embeddings", 131072}, {"sliding_window", 4096}});
  DecoderConfig config = ReadCommonKeys(in);
  config.nonlinearity = ReadActivation(in);
  config.ropes = {ReadRope(in, config.head_dim)};
  // transformers honours "layer_types" here too, by loading such a model as Ministral.
  ReadWindows(in, config, [&](int64_t /*layer*/) { return in.Has("sliding_window"); });
  return config;
}

}  // namespace tessera
