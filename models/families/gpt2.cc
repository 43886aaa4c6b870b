#include "tessera/models/families/families.h"

namespace tessera {

Gpt2Config ReadGpt2(ConfigReader& in) {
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
  config.embedding_dropout = in.Probability("embd_pdrop", 0.1);
  config.attention_dropout = in.Probability("attn_pdrop", 0.1);
  config.residual_dropout = in.Probability("resid_pdrop", 0.1);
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

}  // namespace tessera
