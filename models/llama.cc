#include "tessera/models/llama.h"

#include "tessera/autograd/fused.h"
#include "tessera/autograd/ops/attention.h"
#include "tessera/autograd/ops/rope.h"
#include "tessera/autograd/ops/rotate.h"
#include "tessera/autograd/ops/view.h"

namespace tessera {
namespace {

LinearOptions Projection(const LlamaConfig& config, int64_t inputs, int64_t outputs, bool bias) {
  return {.inputs = inputs,
          .outputs = outputs,
          .bias = bias,
          .init = Init::Normal(config.init_deviation)};
}

LinearOptions ToHeads(const LlamaConfig& config, int64_t heads) {
  return Projection(config, config.width, heads * config.head_dim, config.query_key_value_bias);
}

}  // namespace

LlamaAttention::LlamaAttention(const Place& place, const LlamaConfig& config)
    : Layer(place),
      head_dim_(config.head_dim),
      dropout_(config.attention_dropout),
      query_(Child("q_proj"), ToHeads(config, config.heads)),
      key_(Child("k_proj"), ToHeads(config, config.key_value_heads)),
      value_(Child("v_proj"), ToHeads(config, config.key_value_heads)),
      output_(Child("o_proj"), Projection(config, config.heads * config.head_dim, config.width,
                                          config.output_bias)) {
  if (!config.normalizes_heads) return;
  query_norm_.emplace(Child("q_norm"), config.head_dim, config.norm_epsilon);
  key_norm_.emplace(Child("k_norm"), config.head_dim, config.norm_epsilon);
}

Variable LlamaAttention::PerHead(RmsNorm& norm, const Variable& x) const {
  const Variable heads = ops::Reshape(x, {x.shape().elements() / head_dim_, head_dim_});
  return ops::Reshape(norm(heads), x.shape());
}

Variable LlamaAttention::Attend(const Variable& x, const Tensor& rope) {
  Variable qkv = fused::Project(x, {&query_, &key_, &value_});
  if (!query_norm_) {
    return fused::SelfAttention(std::move(qkv), {.heads = query_.outputs() / head_dim_,
                                                 .key_value_heads = key_.outputs() / head_dim_,
                                                 .rope = rope,
                                                 .dropout = dropout_});
  }
  const std::vector<Variable> parts =
      fused::Split(std::exchange(qkv, {}), {query_.outputs(), key_.outputs(), value_.outputs()});
  const Variable query = ops::Rotate(PerHead(*query_norm_, parts[0]), rope, 0);
  const Variable key = ops::Rotate(PerHead(*key_norm_, parts[1]), rope, 0);
  return ops::CausalAttention(query, key, parts[2], {.head_dim = head_dim_, .dropout = dropout_});
}

Variable LlamaAttention::Forward(const Variable& x, const Tensor& rope, const Variable& residual) {
  return fused::Project(Attend(x, rope), {&output_}, residual);
}

LlamaMlp::LlamaMlp(const Place& place, const LlamaConfig& config)
    : Layer(place),
      gate_(Child("gate_proj"),
            Projection(config, config.width, config.mlp_width, config.mlp_bias)),
      up_(Child("up_proj"), Projection(config, config.width, config.mlp_width, config.mlp_bias)),
      down_(Child("down_proj"),
            Projection(config, config.mlp_width, config.width, config.mlp_bias)) {}

Variable LlamaMlp::Forward(const Variable& x, const Variable& residual) {
  return fused::Mlp(x, {.gate = &gate_, .up = &up_, .down = &down_}, residual);
}

LlamaBlock::LlamaBlock(const Place& place, const LlamaConfig& config)
    : Layer(place),
      attention_norm_(Child("input_layernorm"), config.width, config.norm_epsilon),
      attention_(Child("self_attn"), config),
      mlp_norm_(Child("post_attention_layernorm"), config.width, config.norm_epsilon),
      mlp_(Child("mlp"), config) {}

Variable LlamaBlock::Forward(const Variable& x, const Tensor& rope) {
  const Variable attended = attention_(attention_norm_(x), rope, x);
  return mlp_(mlp_norm_(attended), attended);
}

Llama::Llama(const LlamaConfig& config)
    : embedding_(body_.Child("embed_tokens"),
                 {config.vocabulary, config.width, Init::Normal(config.init_deviation),
                  config.padding_token}),
      norm_(body_.Child("norm"), config.width, config.norm_epsilon),
      head_(Child("lm_head"), embedding_.weight(), config.tied_head),
      rope_frequencies_(config.rope_frequencies) {
  for (int64_t i = 0; i < config.layers; ++i) blocks_.Add(config);
}

Loss Llama::Forward(const Batch& batch) {
  const Tensor& tokens = batch["tokens"];
  const int64_t length = tokens.shape().columns();
  if (!rope_ || rope_.shape()[0] < length || &rope_.device() != &tokens.device()) {
    rope_ = ops::RopeTable(tokens.device(), rope_frequencies_, length);
  }
  Variable x = embedding_(tokens);
  for (LlamaBlock& block : blocks_) x = block(x, rope_);
  return head_(norm_(x), batch["targets"]);
}

}  // namespace tessera
