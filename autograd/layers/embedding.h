#pragma once

#include "tessera/autograd/module.h"
#include "tessera/autograd/ops/embedding.h"

namespace tessera {

struct EmbeddingOptions {
  int64_t entries = 0;
  int64_t width = 0;
  Init init = Init::Normal(1);
  std::optional<int64_t> padding;  // PyTorch's `padding_idx`: its lookups give no gradient.
};

class Embedding : public Layer<Variable(Tensor)> {
 public:
  Embedding(const Place& place, const EmbeddingOptions& options)
      : Layer(place),
        padding_(options.padding),
        weight_(AddParameter("weight", {options.entries, options.width}, options.init)) {}

  const Parameter& weight() const { return weight_; }

 private:
  Variable Forward(const Tensor& indices) override {
    return ops::Embedding(indices, weight_, padding_);
  }

  std::optional<int64_t> padding_;
  Parameter weight_;
};

}  // namespace tessera
