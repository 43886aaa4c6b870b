#include "tessera/autograd/ops/projection.h"

#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/stacked.h"
#include "tessera/autograd/recomputation.h"
#include "tessera/tensor/kernels/gemm.h"
#include "tessera/tensor/kernels/reduce.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {

int64_t Projection::inputs() const {
  return weights.front().shape()[layout == WeightLayout::kOutputsByInputs ? 1 : 0];
}

int64_t Projection::outputs() const {
  int64_t sum = 0;
  for (const Variable& weight : weights) {
    sum += weight.shape()[layout == WeightLayout::kOutputsByInputs ? 0 : 1];
  }
  return sum;
}

Variable Projection::AsInput(const Variable& x) const {
  const NameScope scope(name);
  RequireDefined("Linear", "x", x);
  RequireFloating("Linear", x);
  RequireCompatible(x.shape().rank() >= 1 && x.shape()[-1] == inputs(), "Linear", x,
                    weights.front());
  return Cast(x, dtype());
}

Variable Projection::AsResidual(const Variable& residual, const Variable& x) const {
  if (!residual) return {};
  const Shape shape = x.shape().With(-1, outputs());
  TESSERA_CHECK(residual.shape() == shape, "the residual is ", residual.tensor().Describe(),
                ", but the result is ", shape.ToString());
  return Cast(residual, dtype());
}

Tensor Projection::NewResult(const Tensor& x) const {
  return Tensor::Empty(x.device(), x.shape().With(-1, outputs()), dtype(), {.owner = name});
}

Projection::Activations Projection::Reduce(const Tensor& x) const {
  Activations activations;
  for (const LowRank& each : adapters) activations.push_back(each.Reduce(x));
  return activations;
}

void Projection::Forward(const Tensor& x, const Activations& activations, const Tensor& y,
                         const Tensor& residual) const {
  const NameScope scope(name);
  Launch(kernels::Gemm{.a = x,
                       .b = StackOf(weights, &Variable::tensor),
                       .bias = StackOf(biases, &Variable::tensor),
                       .c = y,
                       .m = x.shape().rows(),
                       .n = y.shape().columns(),
                       .k = x.shape().columns(),
                       .transpose_b = layout == WeightLayout::kOutputsByInputs,
                       .addend = residual});
  for (size_t i = 0; i < adapters.size(); ++i) adapters[i].AddTo(activations[i], y);
}

Tensor Projection::Result(const Tensor& x, const Activations& activations,
                          const Tensor& residual) const {
  const auto compute = [&]() -> Recomputation::Results {
    const Tensor y = NewResult(x);
    Forward(x, activations, y, residual);
    return {y};
  };
  return Recomputation::Keep(x.shape().With(-1, outputs()), compute).front();
}

ProjectionBackward::ProjectionBackward(const Projection& projection,
                                       const Projection::Activations& activations,
                                       bool input_needs_gradient, Inputs& inputs)
    : name_(projection.name),
      first_input_(static_cast<int>(inputs.size())),
      count_(static_cast<int>(projection.weights.size())),
      outputs_first_(projection.layout == WeightLayout::kOutputsByInputs),
      trains_weights_(projection.weights.front().requires_gradient()),
      trains_biases_(!projection.biases.empty() && projection.biases.front().requires_gradient()) {
  for (const Variable& weight : projection.weights) {
    inputs.push_back(&weight);
    if (input_needs_gradient) weights_.emplace_back(weight);
  }
  for (const Variable& bias : projection.biases) inputs.push_back(&bias);
  for (size_t i = 0; i < activations.size(); ++i) {
    adapters_.emplace_back(projection.adapters[i], activations[i], inputs);
  }
}

void ProjectionBackward::InputGradient(const Tensor& y_gradient,
                                       const Destination& x_gradient) const {
  if (!x_gradient.tensor) return;
  const NameScope scope(name_);
  Launch(kernels::Gemm{.a = y_gradient,
                       .b = StackOf(weights_, &Saved::Get),
                       .c = x_gradient,
                       .m = y_gradient.shape().rows(),
                       .n = x_gradient.tensor.shape().columns(),
                       .k = y_gradient.shape().columns(),
                       .transpose_b = !outputs_first_});
  for (const auto& each : adapters_) each.AddInputGradient(y_gradient, x_gradient.tensor);
}

void ProjectionBackward::WeightGradient(Gradients& g, const Tensor& y_gradient,
                                        const Tensor& x) const {
  const NameScope scope(name_);
  for (const auto& each : adapters_) each.WeightGradients(g, y_gradient, x);
  if (!trains_weights_) return;
  const Tensor& a = outputs_first_ ? y_gradient : x;
  const Tensor& b = outputs_first_ ? x : y_gradient;
  Write(g, first_input_, [&](const Destination& gradient) {
    Launch(kernels::Gemm{.a = a,
                         .b = b,
                         .c = gradient,
                         .m = a.shape().columns(),
                         .n = b.shape().columns(),
                         .k = x.shape().rows(),
                         .transpose_a = true});
  });
}

void ProjectionBackward::BiasGradient(Gradients& g, const Tensor& y_gradient) const {
  WithBiasGradient(g, [&](const Destination& gradient) {
    if (gradient.tensor) Launch(kernels::SumRows{.x = y_gradient.AsMatrix(), .out = gradient});
  });
}

void ProjectionBackward::WithBiasGradient(Gradients& g,
                                          absl::FunctionRef<void(const Destination&)> write) const {
  if (trains_biases_) {
    Write(g, first_input_ + count_, write);
  } else {
    write({});
  }
}

void ProjectionBackward::Write(Gradients& g, int first,
                               absl::FunctionRef<void(const Destination&)> write) const {
  absl::InlinedVector<Destination, 3> parts;
  for (int i = 0; i < count_; ++i) parts.push_back(g.Open(first + i, kFloat32));
  WriteStacked(parts, write);
}

Variable Project(const Variable& x, const Projection& projection, const Variable& residual) {
  const Variable input = projection.AsInput(x);
  const Variable addend = projection.AsResidual(residual, x);
  const auto activations = projection.Reduce(input.tensor());

  Inputs inputs = {&input, &addend};
  ProjectionBackward backward(projection, activations, input.requires_gradient(), inputs);
  const Saved saved = backward.needs_input() ? Saved(input) : Saved();
  Recomputation::StopIfComplete();
  return Record("Linear", projection.Result(input.tensor(), activations, addend.tensor()), inputs,
                [backward = std::move(backward), saved](Gradients& g) {
                  Tensor gradient = g.Take();
                  backward.InputGradient(gradient, g.Open(0, gradient.dtype()));
                  backward.WeightGradient(g, gradient, saved.Get());
                  backward.BiasGradient(g, gradient);
                  g.Give(1, std::move(gradient));
                });
}

}  // namespace tessera::ops
