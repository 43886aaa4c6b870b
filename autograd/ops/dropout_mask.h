#pragma once

#include "tessera/autograd/module.h"
#include "tessera/autograd/random_scope.h"
#include "tessera/tensor/error.h"
#include "tessera/tensor/kernels/random.h"

namespace tessera::ops {

// Whether the current module drops anything at this probability.
inline bool Drops(float probability) {
  TESSERA_CHECK(probability >= 0 && probability < 1, "a dropout probability of ", probability,
                " is not in [0, 1)");
  return probability > 0 && InTraining();
}

// The current module's next mask. One that drops nothing needs no `RandomScope`.
inline kernels::DropoutMask DrawMask(float probability) {
  if (!Drops(probability)) return {};
  const RandomDraw draw = RandomScope::Draw();
  return {.probability = probability, .key = draw.key, .first_sample = draw.first_sample};
}

// The part of `mask` for a rank's own or gathered tokens, if there is a `TokenSplit`. `x` has the
// columns from `first_column` on.
kernels::DropoutMask ForTokens(kernels::DropoutMask mask, const Tensor& x,
                               int64_t first_column = 0);

// Writes x, whose first dimension is the batch, through the mask to `out`, and returns that. They
// may be the same tensor.
Tensor ApplyMask(const kernels::DropoutMask& mask, const Tensor& x, Tensor out);

}  // namespace tessera::ops
