#include "tessera/autograd/layers/embedding.h"

#include "tessera/autograd/parallel/layers.h"

namespace tessera {

void internal::SplitSequences(Embedding& embedding,
                              std::shared_ptr<const parallel::Groups> groups) {
  embedding.groups_ = std::move(groups);
}

Variable Embedding::Forward(const Tensor& indices) {
  if (groups_ != nullptr) return parallel::Embed(groups_, indices, weight_, padding_);
  return ops::Embedding(indices, weight_, padding_);
}

}  // namespace tessera
