#include "tessera/models/decoder/decoder.h"

#include "tessera/autograd/moe/balancing_loss.h"

namespace tessera {

Decoder::Decoder(const DecoderConfig& config)
    : config_(config),
      embedding_(body_.Child("embed_tokens"),
                 {config.vocabulary, config.width, Init::Normal(config.init_deviation),
                  config.padding_token}),
      norm_(body_.Child("norm"), config.width, config.norm),
      head_(Child("lm_head"), embedding_.weight(), config.tied_head,
            {.softcap = config.logit_softcap}),
      ropes_(config.ropes.begin(), config.ropes.end()) {
  for (const BlockConfig& block : config.blocks) blocks_.Add(config, block);
}

std::vector<Tensor> Decoder::RopeTables(const Batch& batch) {
  const Tensor& tokens = batch["tokens"];
  const Tensor positions = batch.Find("positions");
  std::vector<Tensor> tables(ropes_.size());
  for (const BlockConfig& block : config_.blocks) {
    if (!block.rope || tables.at(*block.rope)) continue;
    const Tensor& table = ropes_[*block.rope].Table(tokens.device(), tokens.shape().columns());
    tables[*block.rope] = positions ? ops::Embedding(positions, table).tensor() : table;
  }
  return tables;
}

Variable Decoder::Embed(const Tensor& tokens) {
  Variable x = embedding_(tokens);
  const float scale = config_.embedding_scale;
  if (scale == 1) return x;
  // Gemma was trained with the rounded scale: in bf16, sqrt(3072) is 55.5.
  return x * (x.dtype() == kBFloat16 ? static_cast<float>(BFloat16(scale)) : scale);
}

Loss Decoder::Forward(const Batch& batch) {
  const std::vector<Tensor> tables = RopeTables(batch);
  moe::BalancingLoss balancing(batch["targets"]);
  Variable x = Embed(batch["tokens"]);
  for (size_t i = 0; i < blocks_.size(); ++i) {
    const std::optional<size_t> rope = config_.blocks[i].rope;
    x = blocks_[i](x, {rope ? tables[*rope] : Tensor(), batch.Find("documents")});
  }
  Loss loss = head_(norm_(x), batch["targets"]);
  return balancing.AddTo(std::move(loss), config_.router_loss.value_or(0));
}

}  // namespace tessera
