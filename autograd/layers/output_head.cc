#include "tessera/autograd/layers/output_head.h"

#include "tessera/autograd/ops/head_loss.h"

namespace tessera {

Loss OutputHead::Forward(const Variable& hidden, const Tensor& targets) {
  const parallel::Slice& slice = internal::SplitOf(weight_).used();
  return ops::HeadLoss(hidden, weight_, targets, options_,
                       slice ? std::optional(slice.ranges.front().first) : std::nullopt);
}

}  // namespace tessera
