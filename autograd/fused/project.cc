#include "tessera/autograd/fused.h"
#include "tessera/autograd/fused/layers.h"
#include "tessera/autograd/ops/view.h"

namespace tessera::fused {

Variable Project(const Variable& x, const std::vector<Linear*>& layers, const Variable& residual) {
  if (const auto projection = internal::FusedLayers::Join(layers)) {
    return ops::Project(x, *projection, residual);
  }
  std::vector<Variable> results;
  results.reserve(layers.size());
  for (Linear* layer : layers) results.push_back((*layer)(x));
  Variable y = results.size() == 1 ? results.front() : ops::Cat(results, -1);
  if (!residual) return y;
  TESSERA_CHECK(residual.shape() == y.shape(), "the residual is ", residual.tensor().Describe(),
                ", but the result is ", y.shape().ToString());
  return ops::Add(y, ops::Cast(residual, y.dtype()));
}

}  // namespace tessera::fused
