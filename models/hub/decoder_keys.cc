#include "tessera/models/hub/decoder_keys.h"

namespace tessera {

DecoderConfig ReadCommonKeys(ConfigReader& in) {
  DecoderConfig config{.vocabulary = in.Count("vocab_size"), .width = in.Count("hidden_size")};
  config.mlp_width = in.Count("intermediate_size");
  config.blocks.resize(in.Count("num_hidden_layers", {}, kMostLayers));
  config.heads = in.Count("num_attention_heads", {}, kMostHeads);
  config.key_value_heads = in.Count("num_key_value_heads", config.heads);
  in.Require(config.heads % config.key_value_heads == 0,
             absl::StrCat("\"num_key_value_heads\" (", config.key_value_heads,
                          ") must divide \"num_attention_heads\" (", config.heads, ")"));
  config.head_dim = in.Count("head_dim", config.width / config.heads, 1 << 16);
  in.Require(config.head_dim > 0,
             "without a \"head_dim\", \"num_attention_heads\" must not exceed \"hidden_size\"");
  config.norm.epsilon = static_cast<float>(in.Positive("rms_norm_eps", 1e-6));
  config.init_deviation = static_cast<float>(in.NotNegative("initializer_range", 0.02));
  config.attention_dropout = in.Probability("attention_dropout", 0);
  config.tied_head = in.Switch("tie_word_embeddings", false);
  config.padding_token = in.Index("pad_token_id", config.vocabulary);
  return config;
}

ops::Nonlinearity ReadActivation(ConfigReader& in, const std::string& key,
                                 ops::Nonlinearity fallback) {
  using enum ops::Nonlinearity;
  if (!in.Has(key)) return fallback;
  return in.Lookup<ops::Nonlinearity>(key, {{"silu", kSilu},
                                            {"swish", kSilu},
                                            {"gelu", kExactGelu},
                                            {"gelu_pytorch_tanh", kGelu},
                                            {"gelu_new", kGelu},
                                            {"gelu_fast", kGelu}});
}

float ReadSoftcap(ConfigReader& in, const std::string& key) {
  if (!in.Has(key)) return 0;
  const double cap = in.Positive(key);
  in.Require(cap >= 1e-6 && cap <= 1e6, absl::StrCat("\"", key, "\" must be from 1e-6 to 1e6"));
  return static_cast<float>(cap);
}

void ReadAttentionBias(ConfigReader& in, DecoderConfig& config) {
  config.query_key_value_bias = config.output_bias = in.Switch("attention_bias", false);
}

void ReadWindows(ConfigReader& in, DecoderConfig& config, absl::FunctionRef<bool(int64_t)> slides) {
  std::vector<std::string> types;
  if (in.Has("layer_types")) {
    types = in.Choices("layer_types", config.blocks.size(), {kFullAttention, kSlidingAttention});
  }
  for (int64_t i = 0; i < std::ssize(config.blocks); ++i) {
    if (types.empty() ? !slides(i) : types[i] != kSlidingAttention) continue;
    in.Require(in.Has("sliding_window"), absl::StrCat("layer ", i, " has ", kSlidingAttention,
                                                      types.empty() ? "" : " in \"layer_types\"",
                                                      ", but there is no \"sliding_window\""));
    config.blocks[i].window = in.Count("sliding_window", {}, INT32_MAX);
  }
}

void ReadOneWindow(ConfigReader& in, DecoderConfig& config, const std::string& family,
                   bool slides) {
  RequireLayerType(in, slides ? kSlidingAttention : kFullAttention,
                   family + " goes by \"sliding_window\" alone");
  ReadWindows(in, config, [&](int64_t /*layer*/) { return slides; });
}

void RequireLayerType(ConfigReader& in, const std::string& type, const std::string& reason) {
  in.Require(in.AllAre("layer_types", type),
             absl::StrCat("\"layer_types\" must all be ", type, ", because ", reason));
}

}  // namespace tessera
