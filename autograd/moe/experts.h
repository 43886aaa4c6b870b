#pragma once

#include <optional>
#include <string>

#include "tessera/autograd/module.h"
#include "tessera/autograd/ops/activation.h"

namespace tessera::moe {

// An expert's three matrices, as Hugging Face files name them: "<path>.<expert>.<name>.weight".
struct MatrixNames {
  std::string gate = "gate_proj";
  std::string up = "up_proj";
  std::string down = "down_proj";
};

struct ExpertsOptions {
  int64_t count = 0;
  int64_t width = 0;   // Of an expert's input and output.
  int64_t hidden = 0;  // Of its activation.
  ops::Nonlinearity nonlinearity = ops::Nonlinearity::kSilu;
  std::optional<Init> init;  // Of each matrix; uniform within 1 / sqrt(its inputs) if unset.
  MatrixNames names;
};

// Gated MLPs without biases, of which each token takes a few. `SparseMlp` adds a router to them.
//
//   experts(x, choices, weights, residual)
//
// x is [..., width]. `choices` are int32 [..., k]: each is an expert's index, or -1 for none.
// `weights` are fp32, of the same shape. The result is the weighted sum of the chosen experts'
// outputs, plus `residual` if that is defined.
//
// No token is dropped, the host does not wait, and no shape depends on the choices.
class Experts : public Layer<Variable(Variable, Tensor, Variable, Variable)> {
 public:
  Experts(const Place& place, const ExpertsOptions& options);

  const ExpertsOptions& options() const { return options_; }
  // Each is a `Parameter::Stack` of the experts' matrices.
  const Parameter& gate() const { return gate_; }  // [count * hidden, width].
  const Parameter& up() const { return up_; }      // The same.
  const Parameter& down() const { return down_; }  // [count * width, hidden].

 private:
  Parameter AddStack(const std::string& name, int64_t outputs, int64_t inputs);
  Variable Forward(const Variable& x, const Tensor& choices, const Variable& weights,
                   const Variable& residual) override;

  ExpertsOptions options_;
  Parameter gate_, up_, down_;
};

}  // namespace tessera::moe
