#include "tessera/autograd/parallel/layers.h"

#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/embedding.h"
#include "tessera/autograd/ops/reduce.h"
#include "tessera/autograd/ops/strided.h"
#include "tessera/autograd/parallel/plan.h"
#include "tessera/autograd/parallel/token_split.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/kernels/embedding.h"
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
  const Slice slice = internal::SplitOf(table).used();
  if (!slice) return ops::Embedding(tokens->TakeOwn(indices, dimension, 0), table, padding);

  // Each rank looks up the entries that it has, and zeros for the others.
  const Range entries = slice.ranges.front();
  const Tensor gathered = tokens->TakeGathered(ops::AsInt32("Embedding", indices).AsMatrix(), 1, 0);
  const Tensor rows = ops::Sub(gathered, entries.first).tensor();
  const Variable own = table;
  const int64_t width = own.shape()[1];
  const Shape shape = {rows.shape()[0], rows.shape()[1], width};
  const Tensor partial = Tensor::Empty(own.device(), shape, own.dtype());
  Launch(kernels::EmbeddingForward{.indices = rows,
                                   .table = own.tensor(),
                                   .out = partial,
                                   .entries_before = entries.first,
                                   .entries_after = table.shape()[0] - entries.end()});
  const Tensor out = tokens->Scatter(partial);
  const auto rule = [tokens, shape = out.shape(), rows = Saved(rows),
                     padding = padding.value_or(-1) - entries.first](Gradients& g) {
    const Tensor gradient = tokens->Gather(g.Take().Reshape(shape));
    Launch(kernels::EmbeddingBackward{.indices = rows.Get(),
                                      .out_gradient = gradient,
                                      .table_gradient = g.Open(0, kFloat32),
                                      .padding = padding});
  };
  return Record("Embedding", dimension == 0 ? out.AsMatrix() : out, {&own}, rule);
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
