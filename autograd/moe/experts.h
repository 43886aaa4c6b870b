#pragma once

#include <memory>
#include <optional>
#include <string>

#include "tessera/autograd/module.h"
#include "tessera/autograd/ops/activation.h"

namespace tessera::parallel {
struct Groups;
}
namespace tessera::moe {
class Experts;
}
namespace tessera::internal {
// From now on, this rank has only its share of the experts, and tokens go to the others'.
void PlaceExperts(moe::Experts& experts, std::shared_ptr<const parallel::Groups> groups);
}  // namespace tessera::internal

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
// x is [..., width]. `choices` are int32 [..., k]: each is an expert's index, or -1 for none. Any
// other makes its token NaN, as a wrong index does in `Embedding`. `weights` are fp32, of the same
// shape. The result is the weighted sum of the chosen experts' outputs, plus `residual` if that is
// defined.
//
// No token is dropped, and no shape depends on the choices. Under expert parallelism the host waits
// for them, and all ranks must call the layer together.
class Experts : public Layer<Variable(Variable, Tensor, Variable, Variable)> {
 public:
  Experts(const Place& place, const ExpertsOptions& options);

  using Layer::operator();
  Variable operator()(const Variable& x, const Tensor& choices, const Variable& weights) {
    return (*this)(x, choices, weights, {});
  }

  const ExpertsOptions& options() const { return options_; }
  // Each is a `Parameter::Stack` of the experts' matrices.
  const Parameter& gate() const { return gate_; }  // [count * hidden, width].
  const Parameter& up() const { return up_; }      // The same.
  const Parameter& down() const { return down_; }  // [count * width, hidden].

 private:
  friend void internal::PlaceExperts(Experts& experts,
                                     std::shared_ptr<const parallel::Groups> groups);

  Parameter AddStack(const std::string& name, int64_t outputs, int64_t inputs);
  Variable Forward(const Variable& x, const Tensor& choices, const Variable& weights,
                   const Variable& residual) override;

  ExpertsOptions options_;
  Parameter gate_, up_, down_;
  std::shared_ptr<const parallel::Groups> groups_;  // Null without expert parallelism.
};

}  // namespace tessera::moe
