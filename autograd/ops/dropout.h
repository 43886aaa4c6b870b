#pragma once

#include "tessera/autograd/variable.h"

namespace tessera::ops {

// The first dimension of x counts samples. The mask comes from the current `RandomScope`, and is
// made again in backward rather than kept. In a module that is not in training, it returns x.
Variable Dropout(const Variable& x, float probability);

}  // namespace tessera::ops
