#pragma once

#include "tessera/autograd/module.h"
#include "tessera/autograd/ops/embedding.h"

namespace tessera {

struct EmbeddingOptions {
  int64_t entries = 0;
  int64_t width = 0;
  Init init = Init::Normal(1);
};

class Embedding : public Layer<Variable(Tensor)> {
 public:
  Embedding(const Place& place, const EmbeddingOptions& options)
      : Layer(place),
        weight_(AddParameter("weight", {options.entries, options.width}, options.init)) {}

  const Parameter& weight() const { return weight_; }

 private:
  Variable Forward(const Tensor& indices) override { return ops::Embedding(indices, weight_); }

  Parameter weight_;
};

}  // namespace tessera
