#include "tessera/autograd/layers/linear.h"

#include "tessera/autograd/fused/layers.h"
#include "tessera/tensor/error.h"

namespace tessera {

Variable Linear::Forward(const Variable& x) {
  const bool is_split = static_cast<bool>(internal::SplitOf(weight_));
  if (adapter_ == nullptr && !is_split) return ops::Linear(x, weight_, bias_, layout_);
  if (const auto projection = internal::FusedLayers::JoinParameters({this})) {
    return ops::Project(x, *projection);
  }
  TESSERA_CHECK(!is_split,
                "tensor parallelism cannot split a layer whose adapter has to be called by itself");
  const Variable y = ops::Linear(x, weight_, bias_, layout_);
  return y + (*adapter_)(x);
}

}  // namespace tessera
