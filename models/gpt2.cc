#include "tessera/models/gpt2.h"

#include <cmath>

#include "tessera/autograd/fused.h"
#include "tessera/autograd/ops/create.h"
#include "tessera/autograd/ops/dropout.h"
#include "tessera/autograd/ops/elementwise.h"

namespace tessera {
namespace {

LinearOptions Conv1d(int64_t inputs, int64_t outputs, float deviation) {
  return {.inputs = inputs,
          .outputs = outputs,
          .init = Init::Normal(deviation),
          .layout = ops::WeightLayout::kInputsByOutputs};
}

// Projections into the residual stream start smaller, so that its variance does not grow with
// depth.
float ResidualDeviation(const Gpt2Config& config) {
  return config.init_deviation / std::sqrt(static_cast<float>(2 * config.layers));
}

float ScoreScale(const Gpt2Config& config, int64_t depth) {
  const int64_t head_dim = config.width / config.heads;
  const double scale = config.scale_by_head_dim ? 1 / std::sqrt(head_dim) : 1;
  return static_cast<float>(config.scale_by_depth ? scale / static_cast<double>(depth + 1) : scale);
}

}  // namespace

Gpt2Block::Gpt2Block(const Place& place, const Gpt2Config& config, int64_t depth)
    : Layer(place),
      config_(config),
      scale_(ScoreScale(config, depth)),
      attention_norm_(Child("ln_1"), config.width, config.norm_epsilon),
      query_key_value_(attention_.Child("c_attn"),
                       Conv1d(config.width, 3 * config.width, config.init_deviation)),
      output_(attention_.Child("c_proj"),
              Conv1d(config.width, config.width, ResidualDeviation(config))),
      mlp_norm_(Child("ln_2"), config.width, config.norm_epsilon),
      up_(mlp_.Child("c_fc"), Conv1d(config.width, config.mlp_width, config.init_deviation)),
      down_(mlp_.Child("c_proj"),
            Conv1d(config.mlp_width, config.width, ResidualDeviation(config))) {}

Variable Gpt2Block::Forward(const Variable& x, const Tensor& documents) {
  const fused::MlpLayers mlp{.up = &up_, .down = &down_, .nonlinearity = config_.nonlinearity};
  const Variable mixed = Attend(attention_norm_(x), documents);
  if (config_.residual_dropout == 0 || !InTraining()) {
    const Variable attended = fused::Project(mixed, {&output_}, x);
    return fused::Mlp(mlp_norm_(attended), mlp, attended);
  }
  // Dropout comes between a GEMM and its residual.
  const auto [attended, normalized] = mlp_norm_(x, Drop(output_(mixed)));
  return ops::Add(attended, Drop(fused::Mlp(normalized, mlp)));
}

Variable Gpt2Block::Attend(const Variable& x, const Tensor& documents) {
  return fused::SelfAttention(query_key_value_(x), {.heads = config_.heads,
                                                    .scale = scale_,
                                                    .dropout = config_.attention_dropout,
                                                    .documents = documents});
}

Variable Gpt2Block::Drop(const Variable& x) const {
  return ops::Dropout(x, config_.residual_dropout);
}

Gpt2::Gpt2(const Gpt2Config& config)
    : config_(config),
      tokens_(body_.Child("wte"),
              {config.vocabulary, config.width, Init::Normal(config.init_deviation)}),
      positions_(body_.Child("wpe"),
                 {config.positions, config.width, Init::Normal(config.init_deviation)}),
      norm_(body_.Child("ln_f"), config.width, config.norm_epsilon),
      head_(Child("lm_head"), tokens_.weight(), config.tied_head) {
  for (int64_t depth = 0; depth < config.layers; ++depth) blocks_.Add(config, depth);
}

Loss Gpt2::Forward(const Batch& batch) {
  const Tensor& tokens = batch["tokens"];
  const int64_t length = tokens.shape().columns();
  TESSERA_CHECK(length <= config_.positions, "a sequence of ", length,
                " tokens is longer than the model's ", config_.positions, " positions");
  const Tensor restarted = batch.Find("positions");
  const Variable positions =
      positions_(restarted ? restarted : ops::Arange(tokens.device(), length).tensor());
  Variable x = ops::Dropout(ops::Add(tokens_(tokens), positions), config_.embedding_dropout);
  for (Gpt2Block& block : blocks_) x = block(x, batch.Find("documents"));
  return head_(norm_(x), batch["targets"]);
}

}  // namespace tessera
