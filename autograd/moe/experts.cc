#include "tessera/autograd/moe/experts.h"

#include <cmath>
#include <utility>

#include "tessera/autograd/moe/expert_mlp.h"
#include "tessera/autograd/moe/sorted_choices.h"
#include "tessera/autograd/moe/token_exchange.h"
#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/activate.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/recomputation.h"
#include "tessera/autograd/trace.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/launch.h"

namespace tessera::moe {
namespace {

constexpr const char* kExperts = "Experts";

// The node's inputs, in order.
struct Operands {
  enum Index : uint8_t { kX, kWeights, kResidual, kGate, kUp, kDown };

  Inputs All() const { return {&x, &weights, &residual, &gate, &up, &down}; }

  Variable x, weights, residual, gate, up, down;
};

// The saved tensor, which `Recycle` can then reuse.
Tensor Released(Saved& saved) { return std::exchange(saved, {}).Get(); }

// The gathered rows and the activation's output are recomputed instead of saved.
class ExpertsRule {
 public:
  ExpertsRule(const Operands& in, const SortedChoices& sorted, const ExpertMlp::Hidden& hidden,
              kernels::Activation activation, std::optional<TokenExchange> exchange = {},
              bool is_placed = false)
      : activation_(activation),
        exchange_(std::move(exchange)),
        reaches_experts_(Differentiates({&in.x, &in.gate, &in.up, &in.down})) {
    if (!reaches_experts_ && !in.weights.requires_gradient()) return;
    offsets_ = Saved(sorted.offsets);
    order_ = Saved(sorted.order);
    rows_ = Saved(sorted.rows);
    weights_ = Saved(in.weights);
    if (!reaches_experts_) return;
    hidden_gate_ = Saved(hidden.gate);
    hidden_up_ = Saved(hidden.up);
    // Further rounds of an exchange recompute their hidden values.
    if (is_placed || Differentiates({&in.gate, &in.up})) x_ = Saved(in.x);
    if (Differentiates({&in.x, &in.gate, &in.up})) down_ = Saved(in.down);
    if (!is_placed && !in.x.requires_gradient()) return;
    gate_ = Saved(in.gate);
    up_ = Saved(in.up);
  }

  // Only the gradient of the routing weights needs the experts' outputs.
  void SaveOutputs(const Tensor& outputs) { outputs_ = Saved(outputs); }

  void operator()(Gradients& g) {
    Tensor gradient = g.Take();
    if (!gradient) {  // Other ranks' tokens still need this rank's experts.
      const Tensor& x = x_.Get();
      gradient = Tensor::Full(x.device(), x.shape(), x.dtype(), 0);
    }
    if (reaches_experts_ || g.Needs(Operands::kWeights)) {
      const SortedChoices sorted{offsets_.Get(), order_.Get(), rows_.Get()};
      const Tensor rows_gradient = ThroughCombine(g, sorted, gradient);
      if (reaches_experts_) ThroughExperts(g, sorted, rows_gradient);
    }
    g.Give(Operands::kResidual, std::move(gradient));
  }

 private:
  Tensor ThroughCombine(Gradients& g, const SortedChoices& sorted, const Tensor& gradient) {
    if (!g.Needs(Operands::kWeights)) {
      Tensor rows_gradient = sorted.NewRows(gradient);
      sorted.Gather(gradient, rows_gradient, weights_.Get());
      return rows_gradient;
    }
    const Tensor outputs = Released(outputs_);
    Tensor rows_gradient = reaches_experts_ ? Recycle(outputs) : Tensor();
    g.Give(Operands::kWeights,
           sorted.CombineBackward(outputs, weights_.Get(), gradient, rows_gradient));
    return rows_gradient;
  }

  // `buffer` holds the gradient of the experts' outputs, then the gathered rows, then theirs.
  void ThroughExperts(Gradients& g, const SortedChoices& sorted, const Tensor& buffer) {
    const auto gather = [&] {
      sorted.Gather(x_.Get(), buffer);
      return buffer;
    };
    const ExpertMlp mlp{sorted.offsets, gate_.Get(), up_.Get(), down_.Get(), activation_};
    ExpertMlp::Destinations into{.gate = g.Open(Operands::kGate, kFloat32),
                                 .up = g.Open(Operands::kUp, kFloat32),
                                 .down = g.Open(Operands::kDown, kFloat32)};
    if (g.Needs(Operands::kX)) into.rows = {buffer};
    ExpertMlp::Hidden hidden{Released(hidden_gate_), Released(hidden_up_)};
    if (exchange_) {
      const Tensor rows = sorted.NewRows(buffer);
      sorted.Gather(x_.Get(), rows);
      exchange_->Backward(mlp, std::move(hidden), rows, buffer, into);
    } else {
      mlp.Backward(std::move(hidden), buffer, gather, into);
    }
    if (g.Needs(Operands::kX)) sorted.Combine(buffer, g.Open(Operands::kX, buffer.dtype()));
  }

  kernels::Activation activation_;
  std::optional<TokenExchange> exchange_;
  bool reaches_experts_;
  Saved offsets_, order_, rows_;
  Saved x_, weights_, gate_, up_, down_;
  Saved hidden_gate_, hidden_up_, outputs_;
};

// Also casts x and the residual to the experts' dtype.
Operands Checked(Operands in, const Tensor& choices) {
  ops::RequireDefined(kExperts, "x", in.x);
  ops::RequireDefined(kExperts, "choices", choices);
  ops::RequireDefined(kExperts, "weights", in.weights);
  ops::RequireFloating(kExperts, in.x);
  const Shape& shape = in.x.shape();
  const DType dtype = in.gate.dtype();
  ops::RequireCompatible(shape.rank() >= 1 && shape[-1] == in.gate.shape()[1], kExperts, in.x,
                         in.gate);
  ops::RequireCompatible(in.up.dtype() == dtype, kExperts, in.gate, in.up);
  ops::RequireCompatible(in.down.dtype() == dtype, kExperts, in.gate, in.down);
  TESSERA_CHECK(choices.dtype() == kInt32 && choices.shape().rank() == shape.rank() &&
                    choices.shape()[-1] > 0 && choices.shape().With(-1, shape[-1]) == shape,
                kExperts, " takes one or more int32 choices for each token of ",
                in.x.tensor().Describe(), ", not ", choices.Describe());
  TESSERA_CHECK(std::in_range<int32_t>(choices.elements()), kExperts, " cannot sort the ",
                choices.elements(), " choices of one call");
  TESSERA_CHECK(in.weights.dtype() == kFloat32 && in.weights.shape() == choices.shape(), kExperts,
                " takes an fp32 weight for each choice of ", choices.Describe(), ", not ",
                in.weights.tensor().Describe());
  TESSERA_CHECK(!in.residual || in.residual.shape() == shape, "the residual is ",
                in.residual.tensor().Describe(), ", but the result is ", shape.ToString());
  in.x = ops::Cast(in.x, dtype);
  in.residual = ops::Cast(in.residual, dtype);
  return in;
}

// The experts' outputs as sorted rows, and the rule that has saved what it needs of them.
std::pair<Tensor, ExpertsRule> RunExperts(const Operands& in, const SortedChoices& sorted,
                                          kernels::Activation activation) {
  const ExpertMlp mlp{sorted.offsets, in.gate.tensor(), in.up.tensor(), in.down.tensor(),
                      activation};
  const int64_t count = sorted.order.elements();
  const auto up = [&]() -> Recomputation::Results {
    const Tensor rows = sorted.NewRows(in.x.tensor());
    sorted.Gather(in.x.tensor(), rows);
    const ExpertMlp::Hidden hidden = mlp.Up(rows);
    return {hidden.gate, hidden.up};
  };
  const Recomputation::Results halves = Recomputation::Keep({count, in.down.shape()[1]}, up);
  const ExpertMlp::Hidden hidden{halves[0], halves[1]};
  Recomputation::ThinOut(hidden.gate);
  ExpertsRule rule(in, sorted, hidden, activation);
  Recomputation::StopIfComplete();
  const auto down = [&]() -> Recomputation::Results { return {mlp.Down(hidden)}; };
  Tensor outputs = Recomputation::Keep({count, in.x.shape()[-1]}, down).front();
  if (in.weights.requires_gradient()) rule.SaveOutputs(outputs);
  Recomputation::StopIfComplete();
  return {std::move(outputs), std::move(rule)};
}

// The same under expert parallelism. A selective replay keeps all results, and so sends nothing.
std::pair<Tensor, ExpertsRule> RunPlacedExperts(
    const Operands& in, const SortedChoices& sorted, kernels::Activation activation,
    const std::shared_ptr<const parallel::Groups>& groups) {
  std::optional<TokenExchange> exchange;
  const auto run = [&]() -> Recomputation::Results {
    const Tensor rows = sorted.NewRows(in.x.tensor());
    sorted.Gather(in.x.tensor(), rows);
    const ExpertMlp mlp{{}, in.gate.tensor(), in.up.tensor(), in.down.tensor(), activation};
    const ExpertMlp::Hidden hidden = exchange.emplace(groups, sorted).Forward(mlp, rows);
    int64_t& most_rounds = Trace::Current()->expert_rounds;
    most_rounds = std::max(most_rounds, exchange->rounds());
    return {rows, hidden.gate, hidden.up};
  };
  const Recomputation::Results results =
      Recomputation::Keep({sorted.order.elements(), in.x.shape()[-1]}, run);
  ExpertsRule rule(in, sorted, {results[1], results[2]}, activation, std::move(exchange),
                   /*is_placed=*/true);
  if (in.weights.requires_gradient()) rule.SaveOutputs(results[0]);
  Recomputation::StopIfComplete();
  return {results[0], std::move(rule)};
}

}  // namespace

Experts::Experts(const Place& place, const ExpertsOptions& options)
    : Layer(place), options_(options) {
  TESSERA_CHECK(options.count > 0 && options.width > 0 && options.hidden > 0, kExperts,
                " needs a positive count, width and hidden, not ", options.count, ", ",
                options.width, " and ", options.hidden);
  gate_ = AddStack(options.names.gate, options.hidden, options.width);
  up_ = AddStack(options.names.up, options.hidden, options.width);
  down_ = AddStack(options.names.down, options.width, options.hidden);
}

Parameter Experts::AddStack(const std::string& name, int64_t outputs, int64_t inputs) {
  const auto bound = static_cast<float>(1 / std::sqrt(inputs));
  Parameter parameter = AddParameter(name + ".weight", {options_.count * outputs, inputs},
                                     options_.init.value_or(Init::Uniform(bound)));
  parameter.set_stack({.count = options_.count,
                       .prefix = path().empty() ? "" : path() + ".",
                       .suffix = "." + name + ".weight"});
  return parameter;
}

Variable Experts::Forward(const Variable& x, const Tensor& choices, const Variable& weights,
                          const Variable& residual) {
  using internal::ValueOfSlice;
  const Operands in = Checked(
      {x, weights, residual, ValueOfSlice(gate_), ValueOfSlice(up_), ValueOfSlice(down_)}, choices);
  // Allocate the longest-lived tensor first, so that freeing the others does not fragment memory.
  Tensor y = Tensor::EmptyLike(in.x.tensor());
  const SortedChoices sorted = SortedChoices::Of(choices, options_.count);
  const kernels::Activation activation = ops::ActivationOf(options_.nonlinearity, /*gated=*/true);
  auto [outputs, rule] = groups_ != nullptr ? RunPlacedExperts(in, sorted, activation, groups_)
                                            : RunExperts(in, sorted, activation);
  if (in.residual) Launch(kernels::Copy{in.residual.tensor(), y});
  sorted.Combine(outputs, {y, /*accumulate=*/static_cast<bool>(in.residual)}, in.weights.tensor());
  if (!Differentiates(in.All())) return y;
  const auto node = Node::Create(kExperts, in.All(), 1, std::move(rule));
  if (groups_ != nullptr && Differentiates({&in.x, &in.gate, &in.up, &in.down})) {
    node->RunEvenWithoutGradient();
    Trace::Current()->exchanges_tokens = true;
  }
  return {std::move(y), {.node = node}};
}

}  // namespace tessera::moe

void tessera::internal::PlaceExperts(moe::Experts& experts,
                                     std::shared_ptr<const parallel::Groups> groups) {
  const int ranks = groups->expert->size();
  for (const Parameter& parameter : experts.own_parameters()) {
    const int64_t rows = parameter.stack().MatrixShape(parameter.shape())[0];
    ParameterSplit split{.rank = groups->expert->rank()};
    for (int rank = 0; rank < ranks; ++rank) {
      const auto [first, count] = moe::ExpertsOf(rank, ranks, experts.options().count);
      split.slices.push_back({.ranges = {{first * rows, count * rows}}});
    }
    SetSplit(parameter, std::move(split));
  }
  experts.groups_ = std::move(groups);
}
