#include "tessera/autograd/gradient_check.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tessera/autograd/loss.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/reduce.h"
#include "tessera/tensor/kernels/random.h"
#include "tessera/tensor/status.h"
#include "tessera/tensor/transfer.h"

namespace tessera {
namespace {

// The outputs are weighted unequally: a plain sum would hide a gradient that goes to the wrong
// place.
std::vector<float> OutputWeights(int64_t count) {
  std::vector<float> weights(count);
  for (int64_t i = 0; i < count; ++i) {
    weights[i] = (i % 2 == 0 ? 1.0F : -1.0F) * (0.5F + kernels::UnitInterval(kernels::Mix(1, i)));
  }
  return weights;
}

std::vector<double> Differences(const Differentiable& function, const std::vector<Tensor>& inputs,
                                size_t which, float step) {
  const Tensor& input = inputs[which];
  const std::vector<float> values = ToFloats(input);
  const auto shifted = [&](size_t element, float shift) {
    std::vector<float> moved = values;
    moved[element] += shift;
    std::vector<Variable> variables(inputs.begin(), inputs.end());
    variables[which] = FromFloats(input.device(), moved, input.shape());
    const std::vector<float> output = ToFloats(function(variables).tensor());
    const std::vector<float> weights = OutputWeights(std::ssize(output));
    return std::inner_product(output.begin(), output.end(), weights.begin(), 0.0, std::plus(),
                              std::multiplies<double>());
  };
  std::vector<double> slopes(values.size());
  for (size_t i = 0; i < slopes.size(); ++i) {
    // A fourth-order central difference, which allows a step that is large against fp32's rounding.
    const double near = shifted(i, step) - shifted(i, -step);
    const double far = shifted(i, 2 * step) - shifted(i, -2 * step);
    slopes[i] = (8 * near - far) / (12 * step);
  }
  return slopes;
}

}  // namespace

absl::Status CheckGradients(const Differentiable& function, const std::vector<Tensor>& inputs,
                            const GradientCheckOptions& options) {
  std::vector<Variable> leaves;
  for (const Tensor& input : inputs) {
    if (input.dtype() != kFloat32) return Refusal("inputs must be fp32, not ", input.Describe());
    leaves.push_back(Variable::Leaf(input));
  }
  const Variable output = function(leaves);
  const Tensor weights =
      FromFloats(output.device(), OutputWeights(output.shape().elements()), output.shape());
  Loss{ops::Sum(ops::Mul(output, weights))}.Backward();

  for (size_t which = 0; which < inputs.size(); ++which) {
    const std::vector<double> expected = Differences(function, inputs, which, options.step);
    const Tensor gradient = leaves[which].gradient();
    const auto actual = gradient ? ToFloats(gradient) : std::vector<float>(expected.size());
    double largest = 0;
    for (const double slope : expected) largest = std::max(largest, std::abs(slope));
    for (size_t i = 0; i < expected.size(); ++i) {
      if (std::abs(actual[i] - expected[i]) <= options.tolerance * largest) continue;
      return Refusal("element ", i, " of input ", which, " has the gradient ", actual[i],
                     ", but finite differences give ", expected[i]);
    }
  }
  return absl::OkStatus();
}

}  // namespace tessera
