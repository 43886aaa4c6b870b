#include "tessera/autograd/ops/activation.h"

#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/activate.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/recomputation.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {
namespace {

const char* OpNameOf(kernels::Activation activation) {
  switch (activation) {
    case kernels::Activation::kSilu: return "Silu";
    case kernels::Activation::kGelu: return "Gelu";
    case kernels::Activation::kExactGelu: return "ExactGelu";
    case kernels::Activation::kSwiGlu: return "SwiGlu";
    case kernels::Activation::kGeGlu: return "GeGlu";
    case kernels::Activation::kExactGeGlu: break;
  }
  return "ExactGeGlu";
}

Tensor Activated(kernels::Activation activation, const Tensor& x, const Tensor& up) {
  Tensor y = Tensor::EmptyLike(x);
  Launch(kernels::ActivationForward{.x = x, .up = up, .y = y, .activation = activation});
  return y;
}

}  // namespace

kernels::Activation ActivationOf(Nonlinearity nonlinearity, bool gated) {
  using kernels::Activation;
  switch (nonlinearity) {
    case Nonlinearity::kSilu: return gated ? Activation::kSwiGlu : Activation::kSilu;
    case Nonlinearity::kGelu: return gated ? Activation::kGeGlu : Activation::kGelu;
    case Nonlinearity::kExactGelu: break;
  }
  return gated ? Activation::kExactGeGlu : Activation::kExactGelu;
}

Variable Activate(kernels::Activation activation, const Variable& x, const Variable& up) {
  const char* op = OpNameOf(activation);
  RequireDefined(op, IsGated(activation) ? "gate" : "x", x);
  if (IsGated(activation)) RequireDefined(op, "up", up);
  RequireFloating(op, x);
  RequireCompatible(!IsGated(activation) || (x.shape() == up.shape() && x.dtype() == up.dtype()),
                    op, x, up);
  Recomputation::ThinOut(x.tensor());
  Recomputation::ThinOut(up.tensor());
  const Saved saved_x(x.tensor());
  const Saved saved_up(up.tensor());
  const auto rule = [activation, saved_x, saved_up](Gradients& g) {
    const Tensor gradient = g.Take();
    const Tensor x_gradient = Recycle(gradient);
    const Tensor up_gradient = IsGated(activation) ? Recycle(saved_up.Get()) : Tensor();
    Launch(kernels::ActivationBackward{.x = saved_x.Get(),
                                       .up = saved_up.Get(),
                                       .y_gradient = gradient,
                                       .x_gradient = x_gradient,
                                       .up_gradient = up_gradient,
                                       .activation = activation});
    g.Give(0, x_gradient);
    g.Give(1, up_gradient);
  };
  Variable y = Record(op, Activated(activation, x.tensor(), up.tensor()), {&x, &up}, rule);
  // Activation outputs are the largest tensors that a block would save, and recomputing one costs
  // only a pass over memory.
  if (y.edge().node != nullptr) {
    y.edge().node->set_remake([activation, saved_x, saved_up] {
      return Activated(activation, saved_x.Get(), saved_up.Get());
    });
  }
  return y;
}

Variable Gelu(const Variable& x) { return Activate(kernels::Activation::kGelu, x); }

Variable ExactGelu(const Variable& x) { return Activate(kernels::Activation::kExactGelu, x); }

Variable SwiGlu(const Variable& gate, const Variable& up) {
  return Activate(kernels::Activation::kSwiGlu, gate, up);
}

Variable GeGlu(const Variable& gate, const Variable& up) {
  return Activate(kernels::Activation::kGeGlu, gate, up);
}

Variable ExactGeGlu(const Variable& gate, const Variable& up) {
  return Activate(kernels::Activation::kExactGeGlu, gate, up);
}

}  // namespace tessera::ops
