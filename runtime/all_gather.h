#pragma once

#include "tessera/autograd/variable.h"
#include "tessera/collectives/mesh.h"

namespace tessera::ops {

// A differentiable all-gather: concatenates all ranks' x along the first dimension, in rank order.
// Backward reduce-scatters, so each rank's x gets the gradients of all ranks' losses. All ranks
// must call it in the same order, with the same shape, and use its result in their losses.
//
// Under `Main`, ranks have unequal numbers of samples wherever a batch, or the end of the
// evaluation data, does not fill their micro-batches. Pad x to `Batch::micro_batch`, and all-gather
// a mask with it.
Variable AllGather(const Variable& x, const std::shared_ptr<Mesh>& mesh);

}  // namespace tessera::ops
