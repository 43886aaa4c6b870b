#include "tessera/autograd/ops/norm.h"

#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/parallel/token_split.h"
#include "tessera/tensor/kernels/norm.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {
namespace {

// Inputs: x, addend, weight, bias. Outputs: the sum, if there is an addend, and the normalized one.
struct NormRule {
  Saved sum;
  Saved weight;
  Saved statistics;
  NormOptions options;
  bool has_addend;

  void operator()(Gradients& g) const {
    Tensor carried = g.Take(0);
    Tensor result = carried;
    if (const Tensor gradient = g.Take(1)) {
      // Without an addend, the kernel adds to the gradient that x already has from the residual
      // stream.
      const bool direct = !has_addend && g.Needs(0);
      const Destination out =
          direct ? g.Open(0, gradient.dtype()) : Destination{Tensor::EmptyLike(gradient)};
      Launch(kernels::NormBackward{.x = sum.Get(),
                                   .weight = weight.Get(),
                                   .statistics = statistics.Get(),
                                   .y_gradient = gradient,
                                   .carried_gradient = out.accumulate ? out.tensor : carried,
                                   .x_gradient = out.tensor,
                                   .weight_gradient = g.Open(2, kFloat32),
                                   .bias_gradient = g.Open(3, kFloat32),
                                   .centered = options.centered,
                                   .weight_offset = options.weight_offset});
      if (direct) return;
      result = out.tensor;
    }
    g.Give(0, result);
    g.Give(1, std::move(result));
  }
};

}  // namespace

Normalized AddNorm(const Variable& x, const Variable& addend, const Variable& weight,
                   const Variable& bias, NormOptions options) {
  RequireDefined("Norm", "x", x);
  RequireFloating("Norm", x);
  parallel::TokenSplit::RequireAllColumns("a Norm that the plan does not name", x.shape());
  TESSERA_CHECK(weight || options.weight_offset == 0, "Norm has a weight_offset but no weight");
  // A row of ones costs less than a branch in the kernels' inner loops.
  const Variable gain =
      weight ? weight : Variable(Tensor::Full(x.device(), {x.shape().columns()}, x.dtype(), 1));
  RequireFloating("Norm", gain);
  RequireCompatible(x.shape().rank() >= 1 && gain.shape() == Shape{x.shape()[-1]}, "Norm", x, gain);
  RequireCompatible(!addend || addend.shape() == x.shape(), "Norm", x, addend);
  RequireCompatible(!bias || bias.shape() == gain.shape(), "Norm", gain, bias);

  const Variable a = Cast(x, gain.dtype());
  const Variable b = Cast(addend, gain.dtype());
  const Variable offset = Cast(bias, gain.dtype());
  const Tensor sum = b ? Tensor::EmptyLike(a.tensor()) : Tensor();
  const Tensor y = Tensor::EmptyLike(a.tensor());
  const Tensor statistics = Tensor::Empty(x.device(), {x.shape().rows(), 2}, kFloat32);
  Launch(kernels::NormForward{.x = a.tensor(),
                              .addend = b.tensor(),
                              .weight = gain.tensor(),
                              .bias = offset.tensor(),
                              .sum = sum,
                              .y = y,
                              .statistics = statistics,
                              .centered = options.centered,
                              .epsilon = options.epsilon,
                              .weight_offset = options.weight_offset});

  const Inputs inputs = {&a, &b, &gain, &offset};
  std::shared_ptr<Node> node;
  if (Differentiates(inputs)) {
    node = Node::Create("Norm", inputs, 2,
                        NormRule{Saved(b ? sum : a.tensor()), Saved(gain), Saved(statistics),
                                 options, static_cast<bool>(b)});
  }
  return {.sum = b ? Variable(sum, {node, 0}) : a, .normalized = Variable(y, {node, 1})};
}

}  // namespace tessera::ops
