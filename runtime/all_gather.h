#pragma once

#include "tessera/autograd/variable.h"
#include "tessera/collectives/mesh.h"

namespace tessera::ops {

// All ranks' x, in rank order along the first dimension. Each rank's x gets the sum of what all
// ranks' losses give its part. All ranks call it in the same order, with the same shape, and their
// losses all use its result.
//
// Under `Main`, ranks have unequal numbers of samples wherever a batch, or the end of the
// evaluation data, does not fill their micro-batches. Pad x to `Batch::micro_batch`, and gather a
// mask with it.
Variable AllGather(const Variable& x, const std::shared_ptr<Mesh>& mesh);

}  // namespace tessera::ops
