#include "tessera/autograd/fused.h"
#include "tessera/autograd/fused/layers.h"
#include "tessera/autograd/ops/activation.h"
#include "tessera/tensor/kernels/activation.h"
#include "tessera/tensor/launch.h"

namespace tessera::fused {
namespace {

using kernels::Activation;

Tensor Activate(const Tensor& hidden, Activation activation) {
  const int64_t width = hidden.shape().columns() / (IsGated(activation) ? 2 : 1);
  Tensor y = Tensor::Empty(hidden.device(), hidden.shape().With(-1, width), hidden.dtype());
  Launch(kernels::ActivationForward{.x = hidden, .y = y, .activation = activation});
  return y;
}

// Inputs: x, the residual, and the parameters of `up` and of `down`.
struct MlpRule {
  ops::ProjectionBackward up;
  ops::ProjectionBackward down;
  Saved x;
  Saved hidden;  // The output of `up`.
  Activation activation;
  int64_t width;  // Of the activation's result.
  bool reaches_up;

  void operator()(Gradients& g) const {
    Tensor gradient = g.Take();
    down.BiasGradient(g, gradient);
    if (reaches_up) {
      const Tensor hidden_gradient = ThroughDownAndActivation(g, gradient);
      up.InputGradient(hidden_gradient, g.Open(0, gradient.dtype()));
      up.WeightGradient(g, hidden_gradient, x.Get());
    } else if (down.needs_input()) {
      down.WeightGradient(g, gradient, Activate(hidden.Get(), activation));
    }
    g.Give(1, std::move(gradient));
  }

  // One kernel overwrites the activation's input with its gradient, and the output's gradient with
  // the recomputed output, which `down` needs for its weight gradient.
  Tensor ThroughDownAndActivation(Gradients& g, const Tensor& gradient) const {
    const Tensor active =
        Tensor::Empty(gradient.device(), gradient.shape().With(-1, width), gradient.dtype());
    down.InputGradient(gradient, {active});
    Tensor hidden_gradient = Recycle(hidden.Get());
    up.WithBiasGradient(g, [&](const Destination& bias_gradient) {
      Launch(kernels::ActivationBackward{.x = hidden.Get(),
                                         .y_gradient = active,
                                         .x_gradient = hidden_gradient,
                                         .y = down.needs_input() ? active : Tensor(),
                                         .bias_gradient = bias_gradient,
                                         .activation = activation});
    });
    down.WeightGradient(g, gradient, active);
    return hidden_gradient;
  }
};

Variable FusedMlp(const Variable& x, const ops::Projection& up, Activation activation,
                  const ops::Projection& down, const Variable& residual) {
  const Variable input = up.AsInput(x);
  const Variable addend = down.AsResidual(residual, x);
  // Allocate the longest-lived tensor first, so that freeing the others does not fragment memory.
  Tensor y = down.NewResult(input.tensor());
  const Tensor hidden = up.NewResult(input.tensor());
  up.Forward(input.tensor(), hidden);
  down.Forward(Activate(hidden, activation), y, addend.tensor());

  Inputs inputs = {&input, &addend};
  ops::ProjectionBackward up_backward(up, input.requires_gradient(), inputs);
  const bool reaches_up =
      input.requires_gradient() || Differentiates({inputs.begin() + 2, inputs.end()});
  ops::ProjectionBackward down_backward(down, reaches_up, inputs);
  const Saved saved_x = up_backward.needs_input() ? Saved(input) : Saved();
  const Saved saved_hidden = reaches_up || down_backward.needs_input() ? Saved(hidden) : Saved();
  return Record("Mlp", std::move(y), inputs,
                MlpRule{std::move(up_backward), std::move(down_backward), saved_x, saved_hidden,
                        activation, down.inputs(), reaches_up});
}

}  // namespace

Variable Mlp(const Variable& x, const MlpLayers& layers, const Variable& residual) {
  TESSERA_CHECK(layers.up != nullptr && layers.down != nullptr, "Mlp needs both `up` and `down`");
  const bool gated = layers.gate != nullptr;
  const auto up = internal::FusedLayers::Join(gated ? std::vector{layers.gate, layers.up}
                                                    : std::vector{layers.up});
  const auto down = internal::FusedLayers::Join({layers.down});
  const int64_t width = layers.down->inputs();
  if (up && down && up->dtype() == down->dtype() && layers.up->outputs() == width &&
      (!gated || layers.gate->outputs() == width)) {
    return FusedMlp(x, *up, gated ? Activation::kSwiGlu : Activation::kGelu, *down, residual);
  }
  if (!gated) return Project(ops::Gelu((*layers.up)(x)), {layers.down}, residual);
  const Variable gate = (*layers.gate)(x);
  return Project(ops::SwiGlu(gate, (*layers.up)(x)), {layers.down}, residual);
}

}  // namespace tessera::fused
