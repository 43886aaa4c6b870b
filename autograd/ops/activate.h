// The op behind every activation that has a kernel of its own.
#pragma once

#include "tessera/autograd/ops/activation.h"
#include "tessera/tensor/kernels/activation.h"

namespace tessera::ops {

kernels::Activation ActivationOf(Nonlinearity nonlinearity, bool gated);

// `up` is for a gated activation only.
Variable Activate(kernels::Activation activation, const Variable& x, const Variable& up = {});

}  // namespace tessera::ops
