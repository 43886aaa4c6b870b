#include "tessera/autograd/ops/linear.h"

#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/tensor/kernels/gemm.h"
#include "tessera/tensor/kernels/reduce.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {

Variable Linear(const Variable& x, const Variable& weight, const Variable& bias,
                WeightLayout layout) {
  RequireFloating("Linear", x);
  RequireFloating("Linear", weight);
  const bool outputs_first = layout == WeightLayout::kOutputsByInputs;
  RequireCompatible(x.shape().rank() >= 1 && weight.shape().rank() == 2 &&
                        x.shape()[-1] == weight.shape()[outputs_first ? 1 : 0],
                    "Linear", x, weight);
  const int64_t rows = x.shape().rows();
  const int64_t inputs = x.shape().columns();
  const int64_t outputs = weight.shape()[outputs_first ? 0 : 1];
  RequireCompatible(!bias || bias.shape() == Shape{outputs}, "Linear", weight, bias);

  const Variable input = Cast(x, weight.dtype());
  const Variable offset = Cast(bias, weight.dtype());
  const Tensor y = Tensor::Empty(x.device(), x.shape().With(-1, outputs), weight.dtype());
  Launch(kernels::Gemm{.a = input.tensor(),
                       .b = weight.tensor(),
                       .bias = offset.tensor(),
                       .c = y,
                       .m = rows,
                       .n = outputs,
                       .k = inputs,
                       .transpose_b = outputs_first});

  const Saved saved_input = weight.requires_gradient() ? Saved(input) : Saved();
  const Saved saved_weight = input.requires_gradient() ? Saved(weight) : Saved();
  return Record("Linear", y, {&input, &weight, &offset}, [=](Gradients& g) {
    const Tensor gradient = g.Take();
    if (g.Needs(0)) {
      Launch(kernels::Gemm{.a = gradient,
                           .b = saved_weight.Get(),
                           .c = g.Open(0, gradient.dtype()),
                           .m = rows,
                           .n = inputs,
                           .k = outputs,
                           .transpose_b = !outputs_first});
    }
    if (g.Needs(1)) {
      const Tensor& a = outputs_first ? gradient : saved_input.Get();
      const Tensor& b = outputs_first ? saved_input.Get() : gradient;
      Launch(kernels::Gemm{.a = a,
                           .b = b,
                           .c = g.Open(1, kFloat32),
                           .m = a.shape().columns(),
                           .n = b.shape().columns(),
                           .k = rows,
                           .transpose_a = true});
    }
    if (g.Needs(2)) Launch(kernels::SumRows{.x = gradient.AsMatrix(), .out = g.Open(2, kFloat32)});
  });
}

}  // namespace tessera::ops
