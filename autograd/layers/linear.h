#pragma once

#include <cmath>
#include <optional>

#include "tessera/autograd/module.h"
#include "tessera/autograd/ops/linear.h"

namespace tessera {

struct LinearOptions {
  int64_t inputs = 0;
  int64_t outputs = 0;
  bool bias = true;          // Starts at zero.
  std::optional<Init> init;  // Of the weight; uniform within 1 / sqrt(inputs) if unset.
  ops::WeightLayout layout = ops::WeightLayout::kOutputsByInputs;
};

class Linear : public Layer<Variable(Variable)> {
 public:
  Linear(const Place& place, const LinearOptions& options) : Layer(place), layout_(options.layout) {
    const auto bound = static_cast<float>(1 / std::sqrt(options.inputs));
    weight_ = AddParameter("weight",
                           layout_ == ops::WeightLayout::kOutputsByInputs
                               ? Shape{options.outputs, options.inputs}
                               : Shape{options.inputs, options.outputs},
                           options.init.value_or(Init::Uniform(bound)));
    if (options.bias) bias_ = AddParameter("bias", {options.outputs}, Init::Constant(0));
  }

  const Parameter& weight() const { return weight_; }
  const Parameter& bias() const { return bias_; }

 private:
  Variable Forward(const Variable& x) override { return ops::Linear(x, weight_, bias_, layout_); }

  ops::WeightLayout layout_;
  Parameter weight_;
  Parameter bias_;
};

}  // namespace tessera
