#include "tessera/autograd/ops/activation.h"

#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/tensor/kernels/activation.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {

Variable Gelu(const Variable& x) {
  RequireFloating("Gelu", x);
  const Tensor y = Tensor::EmptyLike(x.tensor());
  Launch(kernels::GeluForward{.x = x.tensor(), .y = y});
  return Record("Gelu", y, {&x}, [x = Saved(x)](Gradients& g) {
    const Tensor gradient = g.Take();
    const Tensor x_gradient = Recycle(gradient);
    Launch(kernels::GeluBackward{.x = x.Get(), .y_gradient = gradient, .x_gradient = x_gradient});
    g.Give(0, x_gradient);
  });
}

Variable SwiGlu(const Variable& gate, const Variable& up) {
  RequireFloating("SwiGlu", gate);
  RequireCompatible(up && gate.shape() == up.shape() && gate.dtype() == up.dtype(), "SwiGlu", gate,
                    up);
  const Tensor y = Tensor::EmptyLike(gate.tensor());
  Launch(kernels::SwiGluForward{.gate = gate.tensor(), .up = up.tensor(), .y = y});
  return Record("SwiGlu", y, {&gate, &up}, [gate = Saved(gate), up = Saved(up)](Gradients& g) {
    const Tensor gradient = g.Take();
    const Tensor gate_gradient = Recycle(gradient);
    const Tensor up_gradient = Recycle(up.Get());
    Launch(kernels::SwiGluBackward{.gate = gate.Get(),
                                   .up = up.Get(),
                                   .y_gradient = gradient,
                                   .gate_gradient = gate_gradient,
                                   .up_gradient = up_gradient});
    g.Give(0, gate_gradient);
    g.Give(1, up_gradient);
  });
}

}  // namespace tessera::ops
