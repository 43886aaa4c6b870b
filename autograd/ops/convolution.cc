#include "tessera/autograd/ops/convolution.h"

#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/tensor/kernels/convolution.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/kernels/general.h"
#include "tessera/tensor/kernels/reduce.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {
namespace {

// Over the samples, and then over each channel's positions.
Tensor SumOfChannels(const Tensor& y, const kernels::ConvolutionProblem& p) {
  const Tensor planes = Tensor::Empty(y.device(), {p.outputs * p.output_area()}, kFloat32);
  Launch(kernels::SumRows{.x = y.Reshape({p.batch, planes.elements()}), .out = planes});
  Tensor sums = Tensor::Empty(y.device(), {p.outputs, 1, 1}, kFloat32);
  Launch(kernels::SumAlong{.x = planes.Reshape({p.outputs, p.output_area(), 1}), .out = sums});
  return sums;
}

// Inputs: x, weight, bias.
struct ConvolutionRule {
  Saved x;       // Only if the weight needs a gradient.
  Saved weight;  // Only if x does.
  kernels::ConvolutionProblem problem;

  void operator()(Gradients& g) const {
    const Tensor gradient = g.Take();
    const bool deterministic = !gradient.device().nondeterministic();
    const Destination of_weight = g.Open(1, kFloat32);
    if (of_weight.tensor && problem.batch > 0) {
      Launch(
          kernels::ConvolutionWeightGradient{gradient, x.Get(), of_weight, problem, deterministic});
    } else if (of_weight.tensor && !of_weight.accumulate) {
      Launch(kernels::Fill{.out = of_weight.tensor});
    }
    if (g.Needs(2)) g.Give(2, SumOfChannels(gradient, problem));
    if (!g.Needs(0)) return;
    Tensor of_x = Tensor::Empty(gradient.device(), {problem.x_elements()}, gradient.dtype());
    if (problem.batch > 0) {
      Launch(
          kernels::ConvolutionInputGradient{gradient, weight.Get(), of_x, problem, deterministic});
    }
    g.Give(0, std::move(of_x));
  }
};

void CheckAxis(const char* op, const kernels::ConvolutionAxis& axis, const Variable& x,
               const Variable& weight) {
  const auto require_range = [&](const char* name, int64_t value, int64_t least) {
    // The limit keeps sizes from overflowing, here and in the libraries.
    constexpr int64_t kMost = 1 << 24;
    TESSERA_CHECK(value >= least && value <= kMost, op, " takes a ", name, " from ", least, " to ",
                  kMost, ", not ", value);
  };
  require_range("stride", axis.stride, 1);
  require_range("padding", axis.padding, 0);
  require_range("dilation", axis.dilation, 1);
  TESSERA_CHECK(axis.input > 0 && axis.span() <= axis.input + 2 * axis.padding, op,
                " cannot fit the kernel of ", weight.tensor().Describe(), " into ",
                x.tensor().Describe(), ": it spans ", axis.span(), ", and the input has ",
                axis.input, " with a padding of ", axis.padding);
}

kernels::ConvolutionProblem ConvolutionProblemOf(const char* op, int dimensions, const Variable& x,
                                                 const Variable& weight,
                                                 const Conv2dOptions& options) {
  const Shape& shape = x.shape();
  const Shape& kernel = weight.shape();
  const bool is_2d = dimensions == 2;
  TESSERA_CHECK(kernel.rank() == dimensions + 2 && kernel.elements() > 0, op,
                " takes a weight of [outputs, inputs / groups, ",
                is_2d ? "height, width]" : "kernel]", ", not ", weight.tensor().Describe());
  TESSERA_CHECK(shape.rank() == dimensions + 1 || shape.rank() == dimensions + 2, op,
                " takes an input of [batch, inputs, ", is_2d ? "height, width]" : "length]",
                ", with or without the batch, not ", x.tensor().Describe());
  const auto& [stride, padding, dilation, groups] = options;
  kernels::ConvolutionProblem p{
      .batch = shape.rank() == dimensions + 2 ? shape[0] : 1,
      .inputs = shape[-dimensions - 1],
      .outputs = kernel[0],
      .groups = groups,
      .width = {shape[-1], kernel[-1], stride.width, padding.width, dilation.width}};
  if (is_2d) p.height = {shape[-2], kernel[-2], stride.height, padding.height, dilation.height};
  TESSERA_CHECK(groups > 0 && p.outputs % groups == 0, op, " cannot divide the ", p.outputs,
                " outputs of ", weight.tensor().Describe(), " into ", groups, " groups");
  TESSERA_CHECK(p.inputs == groups * kernel[1], op, " needs ", groups * kernel[1],
                " input channels for the weight ", weight.tensor().Describe(),
                " with groups = ", groups, ", but ", x.tensor().Describe(), " has ", p.inputs);
  CheckAxis(op, p.height, x, weight);
  CheckAxis(op, p.width, x, weight);
  return p;
}

Variable Convolve(const char* op, int dimensions, const Variable& x, const Variable& weight,
                  const Variable& bias, const Conv2dOptions& options) {
  RequireDefined(op, "x", x);
  RequireDefined(op, "weight", weight);
  RequireFloating(op, x);
  RequireFloating(op, weight);
  const kernels::ConvolutionProblem p = ConvolutionProblemOf(op, dimensions, x, weight, options);
  RequireCompatible(!bias || bias.shape() == Shape{p.outputs}, op, weight, bias);

  const Variable input = Cast(x, weight.dtype());
  const Variable offset = Cast(bias.Detach(), weight.dtype());
  Shape shape = x.shape().With(-dimensions - 1, p.outputs).With(-1, p.width.output());
  if (dimensions == 2) shape = shape.With(-2, p.height.output());
  Tensor y = Tensor::Empty(x.device(), shape, weight.dtype());
  if (p.batch > 0) {
    Launch(kernels::ConvolutionForward{input.tensor(), weight.tensor(), offset.tensor(), y, p});
  }

  const Inputs inputs = {&input, &weight, &bias};
  if (!Differentiates(inputs)) return y;
  return Record(op, y, inputs,
                ConvolutionRule{weight.requires_gradient() ? Saved(input) : Saved(),
                                input.requires_gradient() ? Saved(weight) : Saved(), p});
}

}  // namespace

Variable Conv1d(const Variable& x, const Variable& weight, const Variable& bias,
                const Conv1dOptions& options) {
  return Convolve("Conv1d", 1, x, weight, bias,
                  {options.stride, options.padding, options.dilation, options.groups});
}

Variable Conv2d(const Variable& x, const Variable& weight, const Variable& bias,
                const Conv2dOptions& options) {
  return Convolve("Conv2d", 2, x, weight, bias, options);
}

}  // namespace tessera::ops
