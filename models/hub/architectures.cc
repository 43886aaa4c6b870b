// The fallbacks are those of the transformers library, which leaves them out of some files.
#include "tessera/models/hub/architectures.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tessera/models/gpt2.h"
#include "tessera/models/llama.h"

namespace tessera {
namespace {

constexpr int64_t kMostLayers = 4096;
constexpr int64_t kMostHeads = 4096;

// Llama 3.1 slows the frequencies with long waves by `factor`, leaves the short ones, and blends
// those in between.
void ScaleAsLlama3(ConfigReader& in, const std::string& rope, std::vector<float>& frequencies) {
  const double factor = in.Positive(rope + "factor");
  const double low = in.Positive(rope + "low_freq_factor");
  const double high = in.Positive(rope + "high_freq_factor");
  const std::string original = "original_max_position_embeddings";
  const double context = in.Positive(in.Has(original)          ? original
                                     : in.Has(rope + original) ? rope + original
                                                               : "max_position_embeddings");
  in.Require(high > low, "\"high_freq_factor\" must exceed \"low_freq_factor\"");
  for (float& frequency : frequencies) {
    const double turns = context * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    frequency = static_cast<float>(frequency * (kept + (1 - kept) / factor));
  }
}

std::vector<float> ReadRopeFrequencies(ConfigReader& in, int64_t head_dim) {
  const std::string rope = in.Has("rope_scaling") ? "rope_scaling." : "rope_parameters.";
  const double theta = in.Positive(rope + "rope_theta", in.Positive("rope_theta", 10000));
  const std::string type = in.Choice(rope + (in.Has(rope + "rope_type") ? "rope_type" : "type"),
                                     {"default", "linear", "llama3"});
  in.Require(in.Positive(rope + "partial_rotary_factor", 1) == 1 &&
                 in.Positive("partial_rotary_factor", 1) == 1,
             "a \"partial_rotary_factor\" other than 1 is not supported");
  const double slowdown = type == "linear" ? in.Positive(rope + "factor") : 1;
  std::vector<float> frequencies(head_dim / 2);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    // Rounded step by step to fp32, as in the code that trained the published models.
    const float exponent = static_cast<float>(2 * i) / static_cast<float>(head_dim);
    const auto wavelength = static_cast<float>(std::pow(theta, exponent));
    frequencies[i] = static_cast<float>(1 / wavelength / slowdown);
  }
  if (type == "llama3") ScaleAsLlama3(in, rope, frequencies);
  return frequencies;
}

LlamaConfig ReadLlama(ConfigReader& in, const std::string& family, std::optional<float> dropout) {
  const bool is_llama = family == "llama";
  const bool is_qwen2 = family == "qwen2";
  const bool is_qwen3 = family == "qwen3";
  LlamaConfig config{.vocabulary = in.Count("vocab_size"),
                     .width = in.Count("hidden_size"),
                     .mlp_width = in.Count("intermediate_size"),
                     .layers = in.Count("num_hidden_layers", {}, kMostLayers),
                     .heads = in.Count("num_attention_heads", {}, kMostHeads)};
  config.key_value_heads = in.Count(
      "num_key_value_heads", is_llama || in.IsNull("num_key_value_heads") ? config.heads : 32);
  config.head_dim = in.Count("head_dim", is_qwen3 ? 128 : config.width / config.heads, 1 << 16);
  in.Require(config.heads % config.key_value_heads == 0,
             "\"num_key_value_heads\" must divide \"num_attention_heads\"");
  in.Require(config.head_dim > 0 && config.head_dim % 2 == 0,
             absl::StrCat("rotary embeddings need an even \"head_dim\", not ", config.head_dim));
  config.rope_frequencies = ReadRopeFrequencies(in, config.head_dim);
  config.norm_epsilon = static_cast<float>(in.Positive("rms_norm_eps", 1e-6));
  config.init_deviation = static_cast<float>(in.NotNegative("initializer_range", 0.02));
  config.attention_dropout = dropout.value_or(in.Probability("attention_dropout", 0));
  config.tied_head = in.Switch("tie_word_embeddings", false);
  config.output_bias = !is_qwen2 && in.Switch("attention_bias", false);
  config.query_key_value_bias = is_qwen2 || config.output_bias;
  config.mlp_bias = is_llama && in.Switch("mlp_bias", false);
  config.normalizes_heads = is_qwen3;
  config.padding_token = in.Index("pad_token_id", config.vocabulary);
  in.Require(in.AllAre("layer_types", "full_attention"),
             "only \"full_attention\" is supported in \"layer_types\"");
  in.Choice("hidden_act", {"silu", "swish"});
  in.Require(!in.Switch("use_sliding_window", false), "\"use_sliding_window\" is not supported");
  return config;
}

Gpt2Config ReadGpt2(ConfigReader& in, std::optional<float> dropout) {
  // transformers takes the other families' names too, and prefers them.
  const auto key = [&](const char* own, const char* common) {
    return in.Has(common) ? common : own;
  };
  Gpt2Config config{.vocabulary = in.Count("vocab_size", 50257),
                    .positions = in.Count(key("n_positions", "max_position_embeddings"), 1024),
                    .width = in.Count(key("n_embd", "hidden_size"), 768)};
  config.mlp_width = in.Count("n_inner", 4 * config.width);
  config.layers = in.Count(key("n_layer", "num_hidden_layers"), 12, kMostLayers);
  config.heads = in.Count(key("n_head", "num_attention_heads"), 12, kMostHeads);
  in.Require(config.width % config.heads == 0, "\"n_head\" must divide \"n_embd\"");
  config.norm_epsilon = static_cast<float>(in.Positive("layer_norm_epsilon", 1e-5));
  config.init_deviation = static_cast<float>(in.NotNegative("initializer_range", 0.02));
  config.embedding_dropout = dropout.value_or(in.Probability("embd_pdrop", 0.1));
  config.attention_dropout = dropout.value_or(in.Probability("attn_pdrop", 0.1));
  config.residual_dropout = dropout.value_or(in.Probability("resid_pdrop", 0.1));
  config.tied_head = in.Switch("tie_word_embeddings", true);
  config.scale_by_head_dim = in.Switch("scale_attn_weights", true);
  config.scale_by_depth = in.Switch("scale_attn_by_inverse_layer_idx", false);
  if (in.Choice("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu"}) ==
      "gelu") {
    config.nonlinearity = ops::Nonlinearity::kExactGelu;
  }
  in.Require(!in.Switch("add_cross_attention", false), "\"add_cross_attention\" is not supported");
  return config;
}

}  // namespace

absl::StatusOr<std::unique_ptr<LanguageModel>> BuildModel(ConfigReader& config,
                                                          std::optional<float> dropout) {
  config.Require(config.Has("model_type"), "\"model_type\" is missing");
  const std::string type = config.Choice("model_type", {"llama", "qwen2", "qwen3", "gpt2"});
  config.Require(!config.Has("quantization_config"), "a quantized model cannot be trained");
  config.Require(config.Switch("is_causal", true), "\"is_causal\" must be true");
  if (type == "gpt2") {
    const Gpt2Config gpt2 = ReadGpt2(config, dropout);
    TESSERA_RETURN_IF_ERROR(config.status());
    return std::make_unique<Gpt2>(gpt2);
  }
  const LlamaConfig llama = ReadLlama(config, type, dropout);
  TESSERA_RETURN_IF_ERROR(config.status());
  return std::make_unique<Llama>(llama);
}

}  // namespace tessera
