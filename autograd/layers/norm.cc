#include "tessera/autograd/layers/norm.h"

#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/parallel/layers.h"

namespace tessera {

ops::Normalized Norm::Forward(const Variable& x, const Variable& addend) {
  if (!weight_ || !internal::SplitOf(weight_))
    return ops::AddNorm(x, addend, weight_, bias_, options_);
  const Variable sum = addend ? x + addend : x;
  return {sum, parallel::NormalizeAcrossRanks(sum, weight_, bias_, options_)};
}

}  // namespace tessera
