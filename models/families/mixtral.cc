// Mixtral: Mistral with experts in every layer, and no window unless the config has one.
#include "tessera/models/families/families.h"
#include "tessera/models/hub/expert_keys.h"

namespace tessera {

DecoderConfig ReadMixtral(ConfigReader& in) {
  in.SetDefaults({{"num_key_value_heads", 8},
                  {"max_position_embeddings", 131072},
                  {"rms_norm_eps", 1e-5},
                  {"num_experts_per_tok", 2}});
  DecoderConfig config = ReadCommonKeys(in);
  config.nonlinearity = ReadActivation(in);
  config.ropes = {ReadRope(in, config.head_dim, {.default_theta = 1e6})};
  ReadOneWindow(in, config, "Mixtral", in.Has("sliding_window"));
  in.Require(in.NotNegative("router_jitter_noise", 0) == 0,
             "\"router_jitter_noise\" is not supported; set it to 0");
  ReadExperts(in, config,
              {.default_count = 8,
               .hidden = config.mlp_width,
               .module = "block_sparse_moe",
               .names = {.gate = "w1", .up = "w3", .down = "w2"}},
              [](int64_t /*layer*/) { return true; });
  return config;
}

}  // namespace tessera
