#pragma once

#include "tessera/autograd/module.h"
#include "tessera/autograd/ops/embedding.h"

namespace tessera {

class Embedding;
namespace parallel {
struct Groups;
}
namespace internal {
// From now on, the layer takes this rank's tokens from its indices.
void SplitSequences(Embedding& embedding, std::shared_ptr<const parallel::Groups> groups);
}  // namespace internal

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
  friend void internal::SplitSequences(Embedding& embedding,
                                       std::shared_ptr<const parallel::Groups> groups);

  Variable Forward(const Tensor& indices) override;

  std::optional<int64_t> padding_;
  Parameter weight_;
  std::shared_ptr<const parallel::Groups> groups_;
};

}  // namespace tessera
