// The Llama family. Modules and parameters have the names that they have in Hugging Face's files.
#pragma once

#include <cstdint>
#include <vector>

#include "tessera/autograd/layers/embedding.h"
#include "tessera/autograd/layers/linear.h"
#include "tessera/autograd/layers/norm.h"
#include "tessera/autograd/layers/output_head.h"
#include "tessera/models/language_model.h"

namespace tessera {

struct LlamaConfig {
  int64_t vocabulary = 0;
  int64_t width = 0;
  int64_t mlp_width = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t key_value_heads = 0;
  int64_t head_dim = 0;
  std::vector<float> rope_frequencies;  // head_dim / 2 of them.
  float norm_epsilon = 1e-6F;
  float init_deviation = 0.02F;
  float attention_dropout = 0;
  std::optional<int64_t> padding_token;
  bool normalizes_heads = false;  // QK-norm, as in Qwen3.
  bool tied_head = false;
  bool query_key_value_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
};

// Takes the activations, the rotary table, and the residual to add the result to.
class LlamaAttention : public Layer<Variable(Variable, Tensor, Variable)> {
 public:
  LlamaAttention(const Place& place, const LlamaConfig& config);

 private:
  Variable Forward(const Variable& x, const Tensor& rope, const Variable& residual) override;
  Variable Attend(const Variable& x, const Tensor& rope);
  Variable PerHead(RmsNorm& norm, const Variable& x) const;

  int64_t head_dim_;
  float dropout_;
  Linear query_, key_, value_, output_;
  std::optional<RmsNorm> query_norm_, key_norm_;
};

// Takes the activations and the residual.
class LlamaMlp : public Layer<Variable(Variable, Variable)> {
 public:
  LlamaMlp(const Place& place, const LlamaConfig& config);

 private:
  Variable Forward(const Variable& x, const Variable& residual) override;

  Linear gate_, up_, down_;
};

class LlamaBlock : public Layer<Variable(Variable, Tensor)> {
 public:
  LlamaBlock(const Place& place, const LlamaConfig& config);

 private:
  Variable Forward(const Variable& x, const Tensor& rope) override;

  RmsNorm attention_norm_;
  LlamaAttention attention_;
  RmsNorm mlp_norm_;
  LlamaMlp mlp_;
};

class Llama : public LanguageModel {
 public:
  explicit Llama(const LlamaConfig& config);

  std::vector<Module*> blocks() override { return blocks_.children(); }
  int64_t vocabulary() const override { return embedding_.weight().shape()[0]; }
  std::optional<int64_t> most_positions() const override { return std::nullopt; }

 private:
  Loss Forward(const Batch& batch) override;

  Module body_{Child("model")};
  Embedding embedding_;
  ModuleList<LlamaBlock> blocks_{body_.Child("layers")};
  RmsNorm norm_;
  OutputHead head_;
  std::vector<float> rope_frequencies_;
  Tensor rope_;  // For the longest sequence so far.
};

}  // namespace tessera
