#pragma once

#include "tessera/autograd/module.h"
#include "tessera/autograd/random_scope.h"
#include "tessera/tensor/error.h"
#include "tessera/tensor/kernels/random.h"

namespace tessera::ops {

// The current module's next mask. One that drops nothing needs no `RandomScope`.
inline kernels::DropoutMask DrawMask(float probability) {
  TESSERA_CHECK(probability >= 0 && probability < 1, "a dropout probability of ", probability,
                " is not in [0, 1)");
  if (probability == 0 || !InTraining()) return {};
  const RandomDraw draw = RandomScope::Draw();
  return {.probability = probability, .key = draw.key, .first_sample = draw.first_sample};
}

}  // namespace tessera::ops
