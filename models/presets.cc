#include "tessera/models/presets.h"

#include <array>

namespace tessera {
namespace {

constexpr std::array kPresets = {
    Preset{"tiny", 3e-3, R"({
      "model_type": "llama", "vocab_size": 256, "hidden_size": 128, "intermediate_size": 384,
      "num_hidden_layers": 4, "num_attention_heads": 4, "num_key_value_heads": 2,
      "max_position_embeddings": 128, "rms_norm_eps": 1e-5})"},
    Preset{"small", 1e-3, R"({
      "model_type": "llama", "vocab_size": 256, "hidden_size": 384, "intermediate_size": 1024,
      "num_hidden_layers": 6, "num_attention_heads": 6, "num_key_value_heads": 2,
      "max_position_embeddings": 256, "rms_norm_eps": 1e-5})"},
    Preset{"llama-32m", 1e-3, R"({
      "model_type": "llama", "vocab_size": 8192, "hidden_size": 512, "intermediate_size": 1408,
      "num_hidden_layers": 8, "num_attention_heads": 8, "num_key_value_heads": 4,
      "max_position_embeddings": 512, "rms_norm_eps": 1e-5})"},
    Preset{"gpt2-124m", 6e-4, R"({
      "model_type": "gpt2", "vocab_size": 50257, "n_embd": 768, "n_layer": 12, "n_head": 12,
      "n_positions": 1024, "embd_pdrop": 0, "attn_pdrop": 0, "resid_pdrop": 0})"},
    Preset{"qwen2.5-1.5b", 3e-4, R"({
      "model_type": "qwen2", "vocab_size": 151936, "hidden_size": 1536, "intermediate_size": 8960,
      "num_hidden_layers": 28, "num_attention_heads": 12, "num_key_value_heads": 2,
      "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "rope_theta": 1000000,
      "tie_word_embeddings": true})"},
    Preset{"llama3-8b", 3e-4, R"({
      "model_type": "llama", "vocab_size": 128256, "hidden_size": 4096, "intermediate_size": 14336,
      "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8,
      "max_position_embeddings": 8192, "rms_norm_eps": 1e-5, "rope_theta": 500000})"},
};

}  // namespace

std::span<const Preset> Presets() { return kPresets; }

}  // namespace tessera
