#pragma once

#include "tessera/autograd/variable.h"

namespace tessera::ops {

// The first dimension of x is the batch. The mask comes from the current `RandomScope`, and is
// recomputed in backward instead of saved. Outside training mode, it returns x.
Variable Dropout(const Variable& x, float probability);

}  // namespace tessera::ops
