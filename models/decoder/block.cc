#include "tessera/models/decoder/block.h"

#include "tessera/autograd/ops/dropout.h"
#include "tessera/models/decoder/gated_mlp.h"

namespace tessera {

DecoderBlock::Norms::Norms(Module& block, const DecoderConfig& config, const NormNames& names) {
  if (!names.input.empty()) input.emplace(block.Child(names.input), config.width, config.norm);
  if (!names.output.empty()) output.emplace(block.Child(names.output), config.width, config.norm);
}

DecoderBlock::DecoderBlock(const Place& place, const DecoderConfig& config,
                           const BlockConfig& block)
    : Layer(place),
      dropout_(config.residual_dropout),
      attention_norms_(*this, config, config.attention_norms),
      attention_(Child("self_attn"), config, block),
      mlp_norms_(*this, config, config.mlp_norms),
      mlp_(block.mlp ? block.mlp(Child(block.mlp_name), config)
                     : std::make_unique<GatedMlp>(Child(block.mlp_name), config)) {}

Variable DecoderBlock::AddSublayer(const Variable& x, Norms& norms, Sublayer sublayer) const {
  // With nothing in between, the sublayer's last GEMM adds the residual.
  const bool adds_residual = !norms.output && dropout_ == 0;
  Variable y = sublayer(norms.input ? (*norms.input)(x) : x, adds_residual ? x : Variable());
  if (adds_residual) return y;
  if (norms.output) y = (*norms.output)(y);
  return x + ops::Dropout(y, dropout_);
}

Variable DecoderBlock::Forward(const Variable& x, const TokenPositions& positions) {
  const auto attend = [&](const Variable& input, const Variable& residual) {
    return attention_(input, positions, residual);
  };
  const auto feed_forward = [&](const Variable& input, const Variable& residual) {
    return (*mlp_)(input, residual);
  };
  return AddSublayer(AddSublayer(x, attention_norms_, attend), mlp_norms_, feed_forward);
}

}  // namespace tessera
