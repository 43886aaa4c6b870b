// Qwen3's attention, with experts in some or all layers. A window applies to every layer.
#include <algorithm>

#include "tessera/models/families/families.h"
#include "tessera/models/hub/expert_keys.h"

namespace tessera {

DecoderConfig ReadQwen3Moe(ConfigReader& in) {
  in.SetDefaults({{"intermediate_size", 6144},
                  {"num_key_value_heads", 4},
                  {"max_position_embeddings", 32768},
                  {"sliding_window", 4096},
                  {"num_experts_per_tok", 8}});
  DecoderConfig config = ReadCommonKeys(in);
  config.nonlinearity = ReadActivation(in);
  config.ropes = {ReadRope(in, config.head_dim)};
  ReadAttentionBias(in, config);
  config.query_key_norm = QueryKeyNorm::kPerHead;
  ReadOneWindow(in, config, "Qwen3-MoE",
                in.Switch("use_sliding_window", false) && in.Has("sliding_window"));
  const std::vector<int64_t> dense = in.Integers("mlp_only_layers");
  const int64_t step = in.Count("decoder_sparse_step", 1);
  ReadExperts(in, config,
              {.default_count = 128,
               .hidden = in.Count("moe_intermediate_size", 768),
               .renormalize = in.Switch("norm_topk_prob", false),
               .may_have_none = true},
              [&](int64_t layer) {
                return (layer + 1) % step == 0 && std::ranges::count(dense, layer) == 0;
              });
  return config;
}

}  // namespace tessera
