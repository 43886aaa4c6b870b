#include "tessera/autograd/moe/expert_mlp.h"

#include <utility>

#include "tessera/autograd/node.h"
#include "tessera/tensor/kernels/experts.h"
#include "tessera/tensor/launch.h"

namespace tessera::moe {
namespace {

Tensor GroupedLinear(const ExpertMlp& mlp, const Tensor& x, const Tensor& weights) {
  Tensor y =
      Tensor::Empty(x.device(), {x.shape()[0], weights.shape()[0] / mlp.experts()}, x.dtype());
  Launch(kernels::GroupedGemm{
      .x = x, .weights = weights, .offsets = mlp.offsets, .out = y, .used_rows = mlp.used_rows});
  return y;
}

void GroupedInputGradient(const ExpertMlp& mlp, const Tensor& y_gradient, const Tensor& weights,
                          const Destination& into) {
  Launch(kernels::GroupedGemm{.x = y_gradient,
                              .weights = weights,
                              .offsets = mlp.offsets,
                              .out = into,
                              .input_gradient = true,
                              .used_rows = mlp.used_rows});
}

void GroupedWeightGradient(const ExpertMlp& mlp, const Tensor& y_gradient, const Tensor& x,
                           const Destination& into) {
  if (!into.tensor) return;
  Launch(kernels::GroupedWeightGradient{.x = x,
                                        .out_gradient = y_gradient,
                                        .offsets = mlp.offsets,
                                        .weights_gradient = into,
                                        .used_rows = mlp.used_rows});
}

Tensor Activated(const ExpertMlp& mlp, const ExpertMlp::Hidden& hidden) {
  Tensor y = Tensor::EmptyLike(hidden.gate);
  Launch(kernels::ActivationForward{
      .x = hidden.gate, .up = hidden.up, .y = y, .activation = mlp.activation});
  return y;
}

// One kernel gives the gradient of `hidden`, and overwrites that of the activation's output with
// the recomputed output, which `down` needs for its own gradient.
ExpertMlp::Hidden ThroughDownAndActivation(const ExpertMlp& mlp, const ExpertMlp::Hidden& hidden,
                                           const Tensor& result_gradient,
                                           const Destination& down_gradient) {
  const Tensor active = Tensor::EmptyLike(hidden.gate);
  GroupedInputGradient(mlp, result_gradient, mlp.down, {active});
  ExpertMlp::Hidden gradient{Recycle(hidden.gate), Recycle(hidden.up)};
  Launch(kernels::ActivationBackward{.x = hidden.gate,
                                     .up = hidden.up,
                                     .y_gradient = active,
                                     .x_gradient = gradient.gate,
                                     .up_gradient = gradient.up,
                                     .y = down_gradient.tensor ? active : Tensor(),
                                     .activation = mlp.activation});
  GroupedWeightGradient(mlp, result_gradient, active, down_gradient);
  return gradient;
}

}  // namespace

ExpertMlp::Hidden ExpertMlp::Up(const Tensor& rows) const {
  return {GroupedLinear(*this, rows, gate), GroupedLinear(*this, rows, up)};
}

Tensor ExpertMlp::Down(const Hidden& hidden) const {
  return GroupedLinear(*this, Activated(*this, hidden), down);
}

void ExpertMlp::Backward(Hidden hidden, const Tensor& result_gradient,
                         absl::FunctionRef<Tensor()> rows, const Destinations& into) const {
  const bool needs_rows = into.gate.tensor || into.up.tensor;
  if (!needs_rows && !into.rows.tensor) {
    if (!into.down.tensor) return;
    return GroupedWeightGradient(*this, result_gradient, Activated(*this, hidden), into.down);
  }
  hidden = ThroughDownAndActivation(*this, hidden, result_gradient, into.down);
  if (needs_rows) {
    const Tensor x = rows();
    GroupedWeightGradient(*this, hidden.gate, x, into.gate);
    GroupedWeightGradient(*this, hidden.up, x, into.up);
  }
  if (!into.rows.tensor) return;
  GroupedInputGradient(*this, hidden.gate, gate, into.rows);
  GroupedInputGradient(*this, hidden.up, up, {into.rows.tensor, /*accumulate=*/true});
}

}  // namespace tessera::moe
