#include "tessera/autograd/ops/projection.h"

#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/stacked.h"
#include "tessera/autograd/recomputation.h"
#include "tessera/tensor/kernels/elementwise.h"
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

Shape Projection::ResultShape(const Shape& x) const {
  const Shape shape = x.With(-1, outputs());
  if (tokens == nullptr) return shape;
  return shape.With(1, is_row_wise() ? tokens->own_length() : tokens->gathered_length());
}

Variable Projection::AsInput(const Variable& x) const {
  const NameScope scope(name);
  RequireDefined("Linear", "x", x);
  RequireFloating("Linear", x);
  RequireCompatible(x.shape().rank() >= 1 && x.shape()[-1] == inputs(), "Linear", x,
                    weights.front());
  if (is_column_wise()) tokens->RequireOwn("a column-wise layer", x.tensor());
  if (is_row_wise()) tokens->RequireGathered("a row-wise layer", x.tensor());
  return Cast(x, dtype());
}

Variable Projection::AsResidual(const Variable& residual, const Shape& result) const {
  if (!residual) return {};
  TESSERA_CHECK(residual.shape() == result, "the residual is ", residual.tensor().Describe(),
                ", but the result is ", result.ToString());
  return Cast(residual, dtype());
}

Tensor Projection::NewResult(const Shape& shape) const {
  return Tensor::Empty(weights.front().device(), shape, dtype(), {.owner = name});
}

Projection::Activations Projection::Reduce(const Tensor& x) const {
  Activations activations;
  if (!adapters.empty()) activations.operand = OperandOf(x);
  for (const LowRank& each : adapters) {
    activations.adapters.push_back(each.Reduce(activations.operand, first_input));
  }
  return activations;
}

void Projection::Forward(const Tensor& x, const Activations& activations, const Tensor& y,
                         const Tensor& residual) const {
  const NameScope scope(name);
  const Tensor a = activations.operand ? activations.operand : OperandOf(x);
  const Tensor bias = StackOf(biases, &Variable::tensor);
  const Tensor product = is_row_wise() ? tokens->NewGathered(y) : y;
  Launch(kernels::Gemm{.a = a,
                       .b = StackOf(weights, &Variable::tensor),
                       .bias = is_row_wise() ? Tensor() : bias,
                       .c = product,
                       .m = a.shape().rows(),
                       .n = y.shape().columns(),
                       .k = a.shape().columns(),
                       .transpose_b = layout == WeightLayout::kOutputsByInputs,
                       .addend = is_row_wise() ? Tensor() : residual});
  for (size_t i = 0; i < adapters.size(); ++i) adapters[i].AddTo(activations.adapters[i], product);
  if (!is_row_wise()) return;
  // Before the sum over the ranks, each of these would be added once for every rank.
  tokens->StartScatter(product, y).Wait();
  for (const Tensor& addend : {bias, residual}) {
    if (addend) Launch(kernels::ScaleAdd{.x = y, .addend = addend, .out = y});
  }
}

Tensor Projection::Result(const Tensor& x, const Activations& activations,
                          const Tensor& residual) const {
  const auto compute = [&]() -> Recomputation::Results {
    const Tensor y = NewResult(ResultShape(x.shape()));
    Forward(x, activations, y, residual);
    return {y};
  };
  return Recomputation::Keep(ResultShape(x.shape()), compute).front();
}

ProjectionBackward::ProjectionBackward(const Projection& projection,
                                       const Projection::Activations& activations,
                                       bool input_needs_gradient, Inputs& inputs)
    : name_(projection.name),
      split_(projection.split),
      tokens_(projection.tokens),
      inputs_(projection.inputs()),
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
  for (size_t i = 0; i < activations.adapters.size(); ++i) {
    adapters_.emplace_back(projection.adapters[i], activations.adapters[i], inputs);
  }
}

Tensor ProjectionBackward::OperandGradient(const Tensor& gradient) const {
  return split_ == Projection::Split::kRowWise ? tokens_->Gather(gradient) : gradient;
}

void ProjectionBackward::InputAndWeightGradients(Gradients& g, const Tensor& y_gradient,
                                                 const Saved& x) const {
  if (split_ != Projection::Split::kColumnWise) {
    InputGradient(y_gradient, g.Open(0, y_gradient.dtype()));
    return WeightGradient(g, y_gradient, x.Get());
  }
  const Tensor gathered = needs_input() ? tokens_->NewGathered(x.Get()) : Tensor();
  parallel::Pending gather =
      gathered ? tokens_->StartGather(x.Get(), gathered) : parallel::Pending();
  Tensor x_gradient;
  parallel::Pending scatter;
  if (g.Needs(0)) {
    const Tensor partial = Tensor::Empty(y_gradient.device(), y_gradient.shape().With(-1, inputs_),
                                         y_gradient.dtype());
    InputGradient(y_gradient, {partial});
    x_gradient = tokens_->NewOwn(partial);
    scatter = tokens_->StartScatter(partial, x_gradient);
  }
  gather.Wait();
  WeightGradient(g, y_gradient, gathered);
  scatter.Wait();
  g.Give(0, std::move(x_gradient));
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
  const Variable addend = projection.AsResidual(residual, projection.ResultShape(x.shape()));
  const auto activations = projection.Reduce(input.tensor());

  Inputs inputs = {&input, &addend};
  ProjectionBackward backward(projection, activations, input.requires_gradient(), inputs);
  const Saved saved = backward.needs_input() ? Saved(input) : Saved();
  Recomputation::StopIfComplete();
  return Record("Linear", projection.Result(input.tensor(), activations, addend.tensor()), inputs,
                [backward = std::move(backward), saved](Gradients& g) {
                  Tensor gradient = g.Take();
                  backward.InputAndWeightGradients(g, backward.OperandGradient(gradient), saved);
                  backward.BiasGradient(g, gradient);
                  g.Give(1, std::move(gradient));
                });
}

}  // namespace tessera::ops
