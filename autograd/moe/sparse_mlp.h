// A mixture-of-experts layer, to take the place of a transformer block's MLP:
//
//   moe::SparseMlp mlp_{Child("mlp"), {.experts = {.count = 8, .width = 512, .hidden = 1024}}};
//   ...
//   x = mlp_(norm_(x), /*residual=*/x);
//
// Train it with a `moe::BalancingLoss`. See docs/experts.md.
#pragma once

#include <optional>

#include "tessera/autograd/layers/linear.h"
#include "tessera/autograd/moe/experts.h"

namespace tessera::moe {

struct SparseMlpOptions {
  ExpertsOptions experts;   // Its `init` is also that of the router and the shared experts.
  int64_t top_k = 2;        // The experts that a token takes.
  bool renormalize = true;  // Whether their probabilities are scaled to a sum of 1.
  // If positive, every token also takes a gated MLP with an activation this wide. Several shared
  // experts are one such MLP, as wide as all of them together.
  int64_t shared_hidden = 0;
};

// A router gives each token a probability for each expert, by a softmax in fp32. The result is the
// sum of the `top_k` likeliest experts' outputs, weighted by those, plus that of the shared
// experts, plus the residual if that is defined. The children are "gate", "experts" and
// "shared_experts".
//
// Under context and tensor parallelism it works on the rank's own tokens.
class SparseMlp : public Layer<Variable(Variable, Variable)> {
 public:
  SparseMlp(const Place& place, const SparseMlpOptions& options);

  using Layer::operator();
  Variable operator()(const Variable& x) { return (*this)(x, {}); }

  const SparseMlpOptions& options() const { return options_; }
  const Linear& router() const { return router_; }
  Linear& router() { return router_; }
  const Experts& experts() const { return experts_; }
  Experts& experts() { return experts_; }

 private:
  struct Shared {
    Shared(const Place& place, const SparseMlpOptions& options);

    Module module;
    Linear gate, up, down;
  };

  Variable Forward(const Variable& x, const Variable& residual) override;

  SparseMlpOptions options_;
  Experts experts_;
  Linear router_;
  std::optional<Shared> shared_;
};

}  // namespace tessera::moe
