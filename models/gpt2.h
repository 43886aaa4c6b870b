// GPT-2. Modules and parameters have the names and layouts that they have in Hugging Face's files.
#pragma once

#include <cstdint>
#include <vector>

#include "tessera/autograd/layers/embedding.h"
#include "tessera/autograd/layers/linear.h"
#include "tessera/autograd/layers/norm.h"
#include "tessera/autograd/layers/output_head.h"
#include "tessera/autograd/ops/activation.h"
#include "tessera/models/language_model.h"

namespace tessera {

struct Gpt2Config {
  int64_t vocabulary = 0;
  int64_t positions = 0;
  int64_t width = 0;
  int64_t mlp_width = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  float norm_epsilon = 1e-5F;
  float init_deviation = 0.02F;
  float embedding_dropout = 0;
  float attention_dropout = 0;
  float residual_dropout = 0;
  bool tied_head = true;
  bool scale_by_head_dim = true;  // Of the attention scores.
  bool scale_by_depth = false;
  ops::Nonlinearity nonlinearity = ops::Nonlinearity::kGelu;
};

// Takes the activations, and the documents' ids if the samples are packed.
class Gpt2Block : public Layer<Variable(Variable, Tensor)> {
 public:
  Gpt2Block(const Place& place, const Gpt2Config& config, int64_t depth);

 private:
  Variable Forward(const Variable& x, const Tensor& documents) override;
  Variable Attend(const Variable& x, const Tensor& documents);
  Variable Drop(const Variable& x) const;

  Gpt2Config config_;
  float scale_;
  LayerNorm attention_norm_;
  Module attention_{Child("attn")};
  Linear query_key_value_, output_;
  LayerNorm mlp_norm_;
  Module mlp_{Child("mlp")};
  Linear up_, down_;
};

class Gpt2 : public LanguageModel {
 public:
  explicit Gpt2(const Gpt2Config& config);

  std::vector<Module*> blocks() override { return blocks_.children(); }
  const Gpt2Config& config() const { return config_; }
  int64_t vocabulary() const override { return config_.vocabulary; }
  std::optional<int64_t> most_positions() const override { return config_.positions; }

 private:
  Loss Forward(const Batch& batch) override;

  Gpt2Config config_;
  Module body_{Child("transformer")};
  Embedding tokens_, positions_;
  ModuleList<Gpt2Block> blocks_{body_.Child("h")};
  LayerNorm norm_;
  OutputHead head_;
};

}  // namespace tessera
