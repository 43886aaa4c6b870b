#include "tessera/autograd/ops/losses.h"

#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/reduce.h"
#include "tessera/autograd/ops/strided.h"
#include "tessera/autograd/parallel/token_split.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/kernels/cross_entropy.h"
#include "tessera/tensor/kernels/elementwise.h"
#include "tessera/tensor/kernels/reduce.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {

Loss MseLoss(const Variable& prediction, const Variable& target) {
  RequireDefined("MseLoss", "prediction", prediction);
  RequireDefined("MseLoss", "target", target);
  RequireFloating("MseLoss", prediction);
  RequireCompatible(prediction.shape() == target.shape(), "MseLoss", prediction, target);
  if (const auto& tokens = parallel::TokenSplit::Current()) {
    parallel::TokenSplit::RequireAllColumns("MseLoss", prediction.shape());
    TESSERA_CHECK(!tokens->is_padded(), "MseLoss would count the positions with which context and ",
                  "tensor parallelism pad a sequence of ", tokens->length(), "; choose a multiple ",
                  "of twice the ranks that split it");
  }
  const Variable error = Cast(prediction, kFloat32) - target;
  const auto count = static_cast<float>(error.shape().elements());
  return {Sum(error * error), Tensor::Full(error.device(), {}, kFloat32, count)};
}

Loss CrossEntropy(const Variable& logits, const Tensor& targets) {
  RequireDefined("CrossEntropy", "logits", logits);
  RequireDefined("CrossEntropy", "targets", targets);
  RequireFloating("CrossEntropy", logits);
  const Shape& shape = logits.shape();
  RequireCompatible(shape.rank() >= 1 && shape.columns() > 0 &&
                        targets.shape() == Shape(shape.extents().first(shape.rank() - 1)),
                    "CrossEntropy", logits, targets);
  if (const auto& tokens = parallel::TokenSplit::Current()) {
    const bool is_flat = shape.rank() == 2 && shape[0] == tokens->samples * tokens->own_length();
    if (!is_flat) tokens->RequireOwn("CrossEntropy", logits.tensor());
  }
  // The kernel turns the logits into their gradient.
  const Tensor gradient = Tensor::EmptyLike(logits.tensor());
  const Tensor losses = Tensor::Empty(logits.device(), {shape.rows(), 2}, kFloat32);
  const Tensor totals = Tensor::Empty(logits.device(), {2}, kFloat32);
  Launch(kernels::Copy{logits.tensor(), gradient});
  Launch(kernels::CrossEntropy{.logits = gradient.AsMatrix(),
                               .targets = AsInt32("CrossEntropy", targets).Flatten(),
                               .losses = losses,
                               .classes = shape.columns(),
                               .write_gradient = Differentiates({&logits})});
  Launch(kernels::SumRows{.x = losses, .out = totals});
  const auto rule = [gradient](Gradients& g) {
    Launch(kernels::ScaleAdd{.x = gradient, .scale = g.Take(), .out = gradient});
    g.Give(0, gradient);
  };
  return {Record("CrossEntropy", totals.Narrow(0, 1).Reshape({}), {&logits}, rule),
          totals.Narrow(1, 1).Reshape({})};
}

}  // namespace tessera::ops
