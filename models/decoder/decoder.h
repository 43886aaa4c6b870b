// The decoder of every family but GPT-2. Modules and parameters have the names that they have in
// Hugging Face's files.
#pragma once

#include <vector>

#include "tessera/autograd/layers/embedding.h"
#include "tessera/autograd/layers/output_head.h"
#include "tessera/models/decoder/block.h"
#include "tessera/models/decoder/rope_cache.h"
#include "tessera/models/language_model.h"

namespace tessera {

class Decoder : public LanguageModel {
 public:
  explicit Decoder(const DecoderConfig& config);

  std::vector<Module*> blocks() override { return blocks_.children(); }
  const DecoderConfig& config() const { return config_; }
  void set_router_loss(double coefficient) { config_.router_loss = coefficient; }
  int64_t vocabulary() const override { return config_.vocabulary; }
  std::optional<int64_t> most_positions() const override { return std::nullopt; }

 private:
  Loss Forward(const Batch& batch) override;
  // One for each of the config's `ropes`; undefined if no block uses it.
  std::vector<Tensor> RopeTables(const Batch& batch);
  Variable Embed(const Tensor& tokens);

  DecoderConfig config_;
  Module body_{Child("model")};
  Embedding embedding_;
  ModuleList<DecoderBlock> blocks_{body_.Child("layers")};
  RmsNorm norm_;
  OutputHead head_;
  std::vector<RopeCache> ropes_;
};

}  // namespace tessera
