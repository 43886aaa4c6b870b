#include "tessera/autograd/ops/activation.h"

#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/tensor/kernels/activation.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {

namespace {

Tensor GeluOf(const Tensor& x) {
  Tensor y = Tensor::EmptyLike(x);
  Launch(kernels::ActivationForward{.x = x, .y = y, .activation = kernels::Activation::kGelu});
  return y;
}

Tensor SwiGluOf(const Tensor& gate, const Tensor& up) {
  Tensor y = Tensor::EmptyLike(gate);
  Launch(kernels::ActivationForward{
      .x = gate, .up = up, .y = y, .activation = kernels::Activation::kSwiGlu});
  return y;
}

// Activation outputs are the largest tensors that a block would save, and recomputing one costs
// only a pass over memory.
Variable Recomputable(Variable y, std::function<Tensor()> recompute) {
  if (y.edge().node != nullptr) y.edge().node->set_remake(std::move(recompute));
  return y;
}

}  // namespace

Variable Gelu(const Variable& x) {
  RequireFloating("Gelu", x);
  const Saved saved(x.tensor());
  const auto rule = [saved](Gradients& g) {
    const Tensor gradient = g.Take();
    const Tensor x_gradient = Recycle(gradient);
    Launch(kernels::ActivationBackward{.x = saved.Get(),
                                       .y_gradient = gradient,
                                       .x_gradient = x_gradient,
                                       .activation = kernels::Activation::kGelu});
    g.Give(0, x_gradient);
  };
  return Recomputable(Record("Gelu", GeluOf(x.tensor()), {&x}, rule),
                      [saved] { return GeluOf(saved.Get()); });
}

Variable SwiGlu(const Variable& gate, const Variable& up) {
  RequireFloating("SwiGlu", gate);
  RequireCompatible(up && gate.shape() == up.shape() && gate.dtype() == up.dtype(), "SwiGlu", gate,
                    up);
  const Saved saved_gate(gate.tensor());
  const Saved saved_up(up.tensor());
  const auto rule = [saved_gate, saved_up](Gradients& g) {
    const Tensor gradient = g.Take();
    const Tensor gate_gradient = Recycle(gradient);
    const Tensor up_gradient = Recycle(saved_up.Get());
    Launch(kernels::ActivationBackward{.x = saved_gate.Get(),
                                       .up = saved_up.Get(),
                                       .y_gradient = gradient,
                                       .x_gradient = gate_gradient,
                                       .up_gradient = up_gradient,
                                       .activation = kernels::Activation::kSwiGlu});
    g.Give(0, gate_gradient);
    g.Give(1, up_gradient);
  };
  return Recomputable(
      Record("SwiGlu", SwiGluOf(gate.tensor(), up.tensor()), {&gate, &up}, rule),
      [saved_gate, saved_up] { return SwiGluOf(saved_gate.Get(), saved_up.Get()); });
}

}  // namespace tessera::ops
