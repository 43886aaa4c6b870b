#include "tessera/autograd/parallel/layers.h"

#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/embedding.h"
#include "tessera/autograd/ops/look_up.h"
#include "tessera/autograd/ops/reduce.h"
#include "tessera/autograd/ops/strided.h"
#include "tessera/autograd/parallel/plan.h"
#include "tessera/autograd/parallel/token_split.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/launch.h"

namespace tessera::parallel {
namespace {

// Every rank goes on with the sum, so its gradient is a sum over the ranks too.
Variable SumOverRanks(const std::shared_ptr<TokenSplit>& tokens, const Variable& x) {
  const auto sum = [tokens](const Tensor& part) {
    Tensor result = Tensor::EmptyLike(part);
    Launch(kernels::Copy{part, result});
    tokens->tensor().Run(Collective::kAllReduce, "a norm's statistics", {result, result});
    return result;
  };
  return Record("SumOverRanks", sum(x.tensor()), {&x},
                [sum](Gradients& g) { g.Give(0, sum(g.Take())); });
}

}  // namespace

Variable Embed(std::shared_ptr<const Groups> groups, const Tensor& indices, const Parameter& table,
               std::optional<int64_t> padding) {
  ops::RequireDefined("Embedding", "indices", indices);
  const int dimension = indices.shape().rank() - 1;
  TESSERA_CHECK(dimension == 0 || dimension == 1, "under context or tensor parallelism, Embedding ",
                "takes [batch, length] or [length] indices, not ", indices.Describe());
  const auto& tokens = TokenSplit::Begin(std::move(groups), indices.shape().columns());
  const Slice& slice = internal::SplitOf(table).used();
  if (!slice) return ops::Embedding(tokens->TakeOwn(indices, dimension, 0), table, padding);

  // Each rank looks up the entries that it has, and zeros for the others.
  const Range entries = slice.ranges.front();
  const Tensor gathered = tokens->TakeGathered(ops::AsInt32("Embedding", indices).AsMatrix(), 1, 0);
  const Variable partial = ops::LookUp(ops::Sub(gathered, entries.first).tensor(), table, padding,
                                       entries.first, table.shape()[0] - entries.end());
  const Tensor out = tokens->Scatter(partial.tensor());
  return Record("ReduceScatter", dimension == 0 ? out.AsMatrix() : out, {&partial},
                [tokens, shape = out.shape()](Gradients& g) {
                  g.Give(0, tokens->Gather(g.Take().Reshape(shape)));
                });
}

Variable NormalizeAcrossRanks(const Variable& x, const Parameter& weight, const Parameter& bias,
                              const ops::NormOptions& options) {
  const auto& tokens = TokenSplit::Require();
  const Variable gain = weight;
  ops::RequireDefined("Norm", "x", x);
  ops::RequireCompatible(x.shape().rank() >= 1 && gain.shape() == Shape{x.shape()[-1]}, "Norm", x,
                         gain);
  // Replicated key heads all count equally often, so they leave the mean as it is.
  int64_t columns = 0;
  for (const Slice& slice : internal::SplitOf(weight).slices)
    columns += slice.Of(weight.shape())[0];
  const auto mean = [&](const Variable& values) {
    return SumOverRanks(tokens, ops::Sum(values, -1, /*keep=*/true)) / columns;
  };
  Variable y = ops::Cast(x, kFloat32);
  if (options.centered) y = y - mean(y);
  y = y * ops::Pow(mean(y * y) + options.epsilon, -0.5);
  y = y * (ops::Cast(gain, kFloat32) + options.weight_offset);
  return ops::Cast(bias ? y + bias : y, gain.dtype());
}

Tensor OwnTokens(const Tensor& whole, float padding) {
  ops::RequireDefined("OwnTokens", "whole", whole);
  const auto& tokens = TokenSplit::Current();
  return tokens != nullptr ? tokens->TakeOwn(whole, 1, padding) : whole;
}

}  // namespace tessera::parallel
