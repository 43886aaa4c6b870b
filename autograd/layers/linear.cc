#include "tessera/autograd/layers/linear.h"

#include "tessera/autograd/fused/layers.h"

namespace tessera {

Variable Linear::Forward(const Variable& x) {
  if (adapter_ == nullptr) return ops::Linear(x, weight_, bias_, layout_);
  if (const auto projection = internal::FusedLayers::JoinParameters({this})) {
    return ops::Project(x, *projection);
  }
  const Variable y = ops::Linear(x, weight_, bias_, layout_);
  return y + (*adapter_)(x);
}

}  // namespace tessera
