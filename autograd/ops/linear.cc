#include "tessera/autograd/ops/linear.h"

#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/projection.h"

namespace tessera::ops {

Variable Linear(const Variable& x, const Variable& weight, const Variable& bias,
                WeightLayout layout) {
  RequireDefined("Linear", "x", x);
  RequireDefined("Linear", "weight", weight);
  RequireFloating("Linear", weight);
  RequireCompatible(weight.shape().rank() == 2, "Linear", x, weight);
  Projection projection{.weights = {weight}, .layout = layout};
  RequireCompatible(!bias || bias.shape() == Shape{projection.outputs()}, "Linear", weight, bias);
  if (bias) projection.biases = {Cast(bias, weight.dtype())};
  return Project(x, projection);
}

}  // namespace tessera::ops
