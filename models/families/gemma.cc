// Gemma 2 and 3: norms of 1 + weight on both sides of each sublayer, GeGLU, a scaled embedding, and
// a sliding window in most layers.
#include <cmath>

#include "tessera/models/families/families.h"

namespace tessera {
namespace {

// Without "layer_types", the last of each `period` layers has no window.
DecoderConfig ReadGemma(ConfigReader& in, int64_t period) {
  // The text config of a multimodal Gemma leaves out even sizes that have their defaults.
  in.SetDefaults({{"hidden_size", 2304},
                  {"intermediate_size", 9216},
                  {"num_hidden_layers", 26},
                  {"num_attention_heads", 8},
                  {"num_key_value_heads", 4},
                  {"head_dim", 256},
                  {"query_pre_attn_scalar", 256},
                  {"sliding_window", 4096},
                  {"pad_token_id", 0},
                  {"tie_word_embeddings", true}});
  DecoderConfig config = ReadCommonKeys(in);
  config.nonlinearity = ReadActivation(in, "hidden_activation", ops::Nonlinearity::kGelu);
  ReadAttentionBias(in, config);
  ReadWindows(in, config, [&](int64_t layer) { return (layer + 1) % period != 0; });
  config.attention_scale = static_cast<float>(1 / std::sqrt(in.Positive("query_pre_attn_scalar")));
  config.logit_softcap = ReadSoftcap(in, "final_logit_softcapping");
  config.embedding_scale = static_cast<float>(std::sqrt(config.width));
  config.norm.weight_offset = 1;
  config.attention_norms = {"input_layernorm", "post_attention_layernorm"};
  config.mlp_norms = {"pre_feedforward_layernorm", "post_feedforward_layernorm"};
  in.Require(!in.Switch("use_bidirectional_attention", false),
             "\"use_bidirectional_attention\" is not supported");
  return config;
}

RopeRule ReadGemma3Rope(ConfigReader& in, int64_t head_dim, const RopeKeys& keys) {
  // transformers 4 applies these keys, and version 5 ignores them in this family.
  const auto refuse_if = [&](bool condition, const std::string& key, const char* advice) {
    in.Require(!condition,
               absl::StrCat("transformers 4 and 5 disagree on \"", key, "\" in Gemma 3; ", advice));
  };
  const std::string truncate = keys.section + ".truncate";
  const std::string original = "original_max_position_embeddings";
  refuse_if(!in.Switch(truncate, true), truncate, "remove it");
  refuse_if(in.Has(original), original, "move it beside \"rope_type\"");
  refuse_if(in.Has("rope_scaling.type") && !in.Has("rope_scaling.rope_type"), "rope_scaling.type",
            "rename it to \"rope_type\"");
  return ReadRope(in, head_dim, keys);
}

}  // namespace

DecoderConfig ReadGemma2(ConfigReader& in) {
  in.SetDefaults({{"vocab_size", 256000},
                  {"max_position_embeddings", 8192},
                  {"attn_logit_softcapping", 50},
                  {"final_logit_softcapping", 30}});
  DecoderConfig config = ReadGemma(in, /*period=*/2);
  config.ropes = {ReadRope(in, config.head_dim)};
  config.attention_softcap = ReadSoftcap(in, "attn_logit_softcapping");
  return config;
}

// transformers never applies this family's "attn_logit_softcapping".
DecoderConfig ReadGemma3(ConfigReader& in) {
  in.SetDefaults({{"vocab_size", 262208}, {"max_position_embeddings", 131072}});
  DecoderConfig config = ReadGemma(in, in.Count("sliding_window_pattern", 6));
  config.query_key_norm = QueryKeyNorm::kPerHead;

  for (const std::string& member : in.Members("rope_parameters")) {
    in.Require(member == kFullAttention || member == kSlidingAttention,
               absl::StrCat("\"rope_parameters\" has \"", member,
                            "\", but in Gemma 3 its keys must be layer types"));
  }
  const std::string section = "rope_parameters.full_attention";
  const bool has_only_old_key = in.Has("rope_scaling") && !in.MergeInto(section, "rope_scaling");
  const RopeKeys global{.section = has_only_old_key ? "rope_scaling" : section,
                        .default_theta = 1e6};
  const RopeKeys local{.section = "rope_parameters.sliding_attention",
                       .theta_key = "rope_local_base_freq"};
  config.ropes = {ReadGemma3Rope(in, config.head_dim, global),
                  ReadGemma3Rope(in, config.head_dim, local)};
  for (BlockConfig& block : config.blocks) block.rope = block.window == 0 ? 0 : 1;
  return config;
}

}  // namespace tessera
