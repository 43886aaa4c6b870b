// What tells one decoder-only transformer from another. The defaults describe Llama.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tessera/autograd/module.h"
#include "tessera/autograd/ops/activation.h"
#include "tessera/autograd/ops/norm.h"
#include "tessera/autograd/ops/rope_frequencies.h"

namespace tessera {

// RoPE's frequencies for sequences of a given length, on which LongRoPE's depend. If there are too
// few for a whole head, the rest of the head is not rotated.
using RopeRule = std::function<ops::RopeFrequencies(int64_t length)>;

// A block's "mlp". It takes the activations, and a residual to add the result to if it is defined.
using FeedForward = Layer<Variable(Variable, Variable)>;

struct DecoderConfig;

struct BlockConfig {
  int64_t window = 0;              // Of the attention; 0 for none.
  std::optional<size_t> rope = 0;  // An index into `DecoderConfig::ropes`; unset for NoPE.
  // If set, it makes the layer that replaces `GatedMlp`.
  std::function<std::unique_ptr<FeedForward>(const Place&, const DecoderConfig&)> mlp;
  std::string mlp_name = "mlp";
};

// The module names of the norms around attention or the MLP. An empty name means no norm.
struct NormNames {
  std::string input;
  std::string output;  // Applied before the residual is added.
};

enum class QueryKeyNorm : uint8_t { kNone, kPerHead, kAcrossHeads };

struct DecoderConfig {
  int64_t vocabulary = 0;
  int64_t width = 0;
  std::vector<BlockConfig> blocks;
  float init_deviation = 0.02F;
  float residual_dropout = 0;  // On the outputs of attention and of the MLP.

  std::optional<int64_t> padding_token;  // Its lookups give the embedding no gradient.
  float embedding_scale = 1;             // Rounded to the compute dtype.
  bool tied_head = false;
  float logit_softcap = 0;

  ops::RmsNormOptions norm;
  NormNames attention_norms = {.input = "input_layernorm"};
  NormNames mlp_norms = {.input = "post_attention_layernorm"};

  int64_t heads = 0;
  int64_t key_value_heads = 0;
  int64_t head_dim = 0;
  std::vector<RopeRule> ropes;
  QueryKeyNorm query_key_norm = QueryKeyNorm::kNone;
  std::optional<float> attention_scale;  // 1 / sqrt(head_dim) if unset.
  float attention_softcap = 0;
  float attention_dropout = 0;
  bool joined_query_key_value = false;  // One "qkv_proj" instead of three layers.
  bool query_key_value_bias = false;
  bool output_bias = false;

  int64_t mlp_width = 0;
  ops::Nonlinearity nonlinearity = ops::Nonlinearity::kSilu;
  bool joined_gate = false;  // One "gate_up_proj" instead of two layers.
  bool mlp_bias = false;

  // The coefficient of the experts' load-balancing loss; set if any block has experts.
  std::optional<double> router_loss;
  bool fine_tunes_with_router_loss = false;  // Whether it also applies to loaded weights.
};

}  // namespace tessera
