#include "tessera/autograd/moe/balancing_loss.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "tessera/autograd/module.h"
#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/compare.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/reduce.h"
#include "tessera/autograd/ops/strided.h"
#include "tessera/autograd/ops/view.h"
#include "tessera/autograd/parallel/plan.h"
#include "tessera/autograd/parallel/token_split.h"
#include "tessera/autograd/trace.h"
#include "tessera/tensor/kernels/gemm.h"
#include "tessera/tensor/launch.h"

namespace tessera::moe {
namespace {

// Those that are collecting on this thread, innermost last.
thread_local std::vector<BalancingLoss*> collecting;

// The sum of x [batch, tokens, experts] over the counted tokens.
Variable SumOverTokens(const Variable& x, const Tensor& counted) {
  const Shape& shape = x.shape();
  const Tensor sums = Tensor::Empty(x.device(), {shape[0], shape[2]}, kFloat32);
  Launch(kernels::Gemm{.a = counted.Reshape({shape[0], shape[1]}),
                       .b = x.tensor(),
                       .c = sums,
                       .m = 1,
                       .n = shape[2],
                       .k = shape[1],
                       .batch = shape[0]});
  return Record("SumOverTokens", sums, {&x}, [counted](Gradients& g) {
    g.Give(0, (ops::Unsqueeze(g.Take(), 1) * counted).tensor());
  });
}

// 1 for each expert that a token takes.
Tensor Indicators(const Tensor& choices, const Shape& shape) {
  const Tensor ones = Tensor::Full(choices.device(), choices.shape(), kFloat32, 1);
  Tensor indicators = Tensor::Full(choices.device(), shape, kFloat32, 0);
  Launch(kernels::ScatterAlong{ops::Around(ones, 2), ops::Around(choices, 2),
                               ops::Around(indicators, 2)});
  return indicators;
}

// Over the ranks that share the sequences. The counts are whole numbers, so the sum is exact.
void AllReduceCounts(const parallel::TokenSplit& tokens, const Tensor& counts) {
  for (parallel::Group* group : {&tokens.context(), &tokens.tensor()}) {
    if (group->size() == 1) continue;
    group->Run(parallel::Collective::kAllReduce, "the experts' token counts", {counts, counts});
  }
}

}  // namespace

BalancingLoss::BalancingLoss(Tensor targets) : targets_(std::move(targets)) {
  collecting.push_back(this);
}

BalancingLoss::~BalancingLoss() { std::erase(collecting, this); }

void BalancingLoss::Observe(const Variable& probabilities, const Tensor& choices) {
  if (!collecting.empty()) collecting.back()->Add(probabilities, choices);
}

// It must not save through `Saved`, because the replay of a block has no loss to collect for, and
// so does not come here.
void BalancingLoss::Add(const Variable& probabilities, const Tensor& choices) {
  constexpr const char* kOp = "BalancingLoss";
  ops::RequireDefined(kOp, "probabilities", probabilities);
  ops::RequireDefined(kOp, "choices", choices);
  const Shape& shape = probabilities.shape();
  TESSERA_CHECK(shape.rank() == 3 && probabilities.dtype() == kFloat32 &&
                    choices.dtype() == kInt32 && choices.shape().rank() == 3 &&
                    choices.shape().With(2, shape[2]) == shape,
                kOp, " takes a router's results for [batch, tokens, width], not ",
                probabilities.tensor().Describe(), " and ", choices.Describe());
  if (shape.elements() == 0) return;
  if (!counted_) ChooseTokens(probabilities.tensor());
  TESSERA_CHECK(counted_.shape() == shape.With(2, 1), kOp, " has ", counted_.shape()[0],
                " sequences of ", counted_.shape()[1], " tokens, but a router gave ",
                probabilities.tensor().Describe());
  layers_.push_back({SumOverTokens(probabilities, counted_),
                     SumOverTokens(Indicators(choices, shape), counted_).tensor(),
                     choices.shape()[2]});
}

void BalancingLoss::ChooseTokens(const Tensor& probabilities) {
  const NoGrad saves_nothing;
  Variable counted;
  if (targets_) {
    TESSERA_CHECK(targets_.shape().rank() == 2, "BalancingLoss takes targets as [batch, length], ",
                  "not ", targets_.Describe());
    const Variable has_target = ops::Cast(ops::Ge(targets_, 0), kFloat32);
    const Variable before = ops::Cumsum(has_target, 1) - has_target;
    counted = ops::Cast(ops::Lt(before, ops::Sum(has_target, 1, /*keep=*/true)), kFloat32);
  } else {
    TESSERA_CHECK(parallel::TokenSplit::Current() == nullptr,
                  "under context or tensor parallelism, BalancingLoss needs the targets");
    const Shape& shape = probabilities.shape();
    counted = Tensor::Full(probabilities.device(), {shape[0], shape[1]}, kFloat32, 1);
  }
  lengths_ = ops::Clamp(ops::Sum(counted, 1), 1, HUGE_VAL).tensor();
  counted_ = ops::Unsqueeze(parallel::OwnTokens(counted.tensor(), 0), 2).tensor();
}

Loss BalancingLoss::AddTo(Loss loss, double coefficient) {
  TESSERA_CHECK(std::erase(collecting, this) == 1, "call BalancingLoss::AddTo once");
  TESSERA_CHECK(std::isfinite(coefficient) && coefficient >= 0,
                "BalancingLoss takes a finite coefficient of at least 0, not ", coefficient);
  if (layers_.empty()) return loss;
  ops::RequireDefined("BalancingLoss", "loss.sum", loss.sum);
  Device& device = lengths_.device();

  // All layers side by side, so that one all-reduce and a few kernels serve them all.
  std::vector<Variable> probabilities, counts, even_loads;
  for (const LayerSums& layer : std::exchange(layers_, {})) {
    const int64_t count = layer.choices.shape()[1];
    probabilities.push_back(layer.probabilities * count);
    counts.emplace_back(layer.choices);
    even_loads.emplace_back(Tensor::Full(
        device, {count}, kFloat32, static_cast<float>(layer.top_k) / static_cast<float>(count)));
  }
  const Variable all_counts = ops::Cat(counts, 1);
  const auto& tokens = parallel::TokenSplit::Current();
  if (tokens != nullptr) AllReduceCounts(*tokens, all_counts.tensor());
  const Variable shares = all_counts / ops::Unsqueeze(lengths_, 1);

  const Variable weights =
      targets_ ? ops::Sum(ops::Ge(targets_, 0), 1)
               : Variable(loss.weight ? loss.weight : Tensor::Full(device, {}, kFloat32, 1)) /
                     lengths_.elements();
  // Each rank has the part that its own tokens' probabilities make, and the step sums those.
  const Variable sum = ops::Sum(ops::Sum(ops::Cat(probabilities, 1) * shares, 1) *
                                (weights / lengths_ / std::ssize(counts)));
  // All ranks of a sequence have the same loads, so the first reports them.
  const bool reports = tokens == nullptr || tokens->context().rank() + tokens->tensor().rank() == 0;
  const Variable load = ops::Sum(ops::Max(shares / ops::Cat(even_loads, 0), 1) * weights);
  loss.metrics.emplace("router_loss", sum.tensor());
  loss.metrics.emplace("max_expert_load", (load * (reports ? 1 : 0)).tensor());
  if (const auto& trace = Trace::Current(); trace != nullptr && trace->expert_rounds > 0) {
    const Variable weight = ops::Sum(ops::Expand(weights, lengths_.shape()));
    loss.metrics.emplace("expert_rounds", (weight * (reports ? trace->expert_rounds : 0)).tensor());
  }
  // Even times 0, so that a plan holds for any coefficient.
  if (InTraining()) loss.sum = loss.sum + sum * coefficient;
  return loss;
}

}  // namespace tessera::moe
