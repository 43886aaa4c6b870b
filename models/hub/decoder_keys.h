// The keys of config.json that several families share.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "tessera/models/decoder/config.h"
#include "tessera/models/hub/config_reader.h"

namespace tessera {

inline constexpr int64_t kMostLayers = 4096;
inline constexpr int64_t kMostHeads = 4096;

// The values of "layer_types".
inline constexpr const char* kFullAttention = "full_attention";
inline constexpr const char* kSlidingAttention = "sliding_attention";

// The sizes, "rms_norm_eps", "initializer_range", "attention_dropout", "tie_word_embeddings" and
// "pad_token_id". Where the reader has no default, Llama's applies.
DecoderConfig ReadCommonKeys(ConfigReader& in);

ops::Nonlinearity ReadActivation(ConfigReader& in, const std::string& key = "hidden_act",
                                 ops::Nonlinearity fallback = ops::Nonlinearity::kSilu);

// 0 if the key is absent or null.
float ReadSoftcap(ConfigReader& in, const std::string& key);

// "attention_bias", for all four projections.
void ReadAttentionBias(ConfigReader& in, DecoderConfig& config);

// Gives "sliding_window" to the blocks that "layer_types" calls sliding, or without that key to
// those whose index `slides`. A window that no block uses is not read.
void ReadWindows(ConfigReader& in, DecoderConfig& config, absl::FunctionRef<bool(int64_t)> slides);

// For a family that ignores "layer_types": all blocks have "sliding_window", or none.
void ReadOneWindow(ConfigReader& in, DecoderConfig& config, const std::string& family, bool slides);

// For a model whose blocks all have this `type`: refuses "layer_types" that say otherwise.
void RequireLayerType(ConfigReader& in, const std::string& type, const std::string& reason);

}  // namespace tessera
