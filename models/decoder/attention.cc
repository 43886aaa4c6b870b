#include "tessera/models/decoder/attention.h"

#include <utility>

#include "tessera/autograd/ops/rotate.h"
#include "tessera/autograd/ops/view.h"

namespace tessera {

DecoderAttention::DecoderAttention(const Place& place, const DecoderConfig& config,
                                   const BlockConfig& block)
    : Layer(place),
      heads_(config.heads),
      key_value_heads_(config.key_value_heads),
      options_{.head_dim = config.head_dim,
               .scale = config.attention_scale,
               .dropout = config.attention_dropout,
               .window = block.window,
               .softcap = config.attention_softcap},
      normalizes_per_head_(config.query_key_norm == QueryKeyNorm::kPerHead) {
  const Init init = Init::Normal(config.init_deviation);
  const int64_t queries = heads_ * config.head_dim;
  const int64_t keys = key_value_heads_ * config.head_dim;
  const auto project = [&](std::optional<Linear>& layer, const char* name, int64_t outputs) {
    layer.emplace(Child(name),
                  LinearOptions{config.width, outputs, config.query_key_value_bias, init});
    input_projections_.push_back(&*layer);
  };
  if (config.joined_query_key_value) {
    project(query_key_value_, "qkv_proj", queries + 2 * keys);
  } else {
    project(query_, "q_proj", queries);
    project(key_, "k_proj", keys);
    project(value_, "v_proj", keys);
  }
  output_.emplace(Child("o_proj"), LinearOptions{queries, config.width, config.output_bias, init});
  if (config.query_key_norm == QueryKeyNorm::kNone) return;
  query_norm_.emplace(Child("q_norm"), normalizes_per_head_ ? config.head_dim : queries,
                      config.norm);
  key_norm_.emplace(Child("k_norm"), normalizes_per_head_ ? config.head_dim : keys, config.norm);
}

Variable DecoderAttention::NormalizeAndRotate(RmsNorm& norm, const Variable& x,
                                              const Tensor& rope) const {
  const int64_t width = normalizes_per_head_ ? options_.head_dim : x.shape().columns();
  Variable y = ops::Reshape(norm(ops::Reshape(x, {-1, width})), x.shape());
  if (!rope) return y;
  return ops::Rotate(std::move(y), rope, /*spare_columns=*/0, options_.head_dim);
}

Variable DecoderAttention::Attend(const Variable& x, const TokenPositions& positions) {
  Variable qkv = fused::Project(x, input_projections_);
  if (!query_norm_ || !key_norm_) {
    return fused::SelfAttention(std::move(qkv), {.heads = heads_,
                                                 .key_value_heads = key_value_heads_,
                                                 .rope = positions.rope,
                                                 .scale = options_.scale,
                                                 .dropout = options_.dropout,
                                                 .window = options_.window,
                                                 .softcap = options_.softcap,
                                                 .documents = positions.documents,
                                                 .partial_rope = true});
  }
  const int64_t queries = output_->inputs();
  const int64_t keys = (qkv.shape().columns() - queries) / 2;
  const std::vector<Variable> parts = ops::Split(std::exchange(qkv, {}), {queries, keys, keys}, -1);
  const Variable query = NormalizeAndRotate(*query_norm_, parts[0], positions.rope);
  const Variable key = NormalizeAndRotate(*key_norm_, parts[1], positions.rope);
  ops::AttentionOptions options = options_;
  options.documents = positions.documents;
  return ops::CausalAttention(query, key, parts[2], options);
}

Variable DecoderAttention::Forward(const Variable& x, const TokenPositions& positions,
                                   const Variable& residual) {
  return fused::Project(Attend(x, positions), {&*output_}, residual);
}

}  // namespace tessera
