#pragma once

#include "tessera/autograd/module.h"
#include "tessera/autograd/ops/cross_entropy.h"

namespace tessera {

// A language model's last projection together with its loss: `head(hidden, targets)`.
class OutputHead : public Layer<Loss(Variable, Tensor)> {
 public:
  // With `tied`, the head uses the embedding's own weight. Otherwise it has one of the same shape
  // and init rule.
  OutputHead(const Place& place, const Parameter& embedding, bool tied,
             const ops::CrossEntropyOptions& options = {})
      : Layer(place),
        options_(options),
        weight_(tied ? Tie(embedding)
                     : AddParameter("weight", embedding.shape(), embedding.init())) {}

 private:
  Loss Forward(const Variable& hidden, const Tensor& targets) override;

  ops::CrossEntropyOptions options_;
  Parameter weight_;
};

}  // namespace tessera
