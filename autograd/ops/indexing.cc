#include "tessera/autograd/ops/indexing.h"

#include <cmath>

#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/embedding.h"
#include "tessera/autograd/ops/strided.h"
#include "tessera/autograd/ops/view.h"
#include "tessera/tensor/kernels/embedding.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {
namespace {

int CheckIndices(const char* op, const Variable& x, int dimension, const Variable& indices) {
  RequireDefined(op, "x", x);
  RequireDefined(op, "indices", indices);
  dimension = DimensionIn(op, x.shape(), dimension);
  RequireCompatible((indices.dtype() == kInt32 || indices.dtype() == kInt64) &&
                        indices.shape().rank() == x.shape().rank() &&
                        indices.shape().With(dimension, 0) == x.shape().With(dimension, 0),
                    op, x, indices);
  return dimension;
}

Tensor Scattered(const Tensor& onto, int dimension, const Tensor& indices, const Tensor& source) {
  Launch(kernels::ScatterAddAlong{Around(source, dimension), Around(indices, dimension),
                                  Around(onto, dimension)});
  return onto;
}

}  // namespace

Variable Gather(const Variable& x, int dimension, const Variable& indices) {
  dimension = CheckIndices("Gather", x, dimension, indices);
  const Tensor out = Tensor::Empty(x.device(), indices.shape(), x.dtype());
  Launch(kernels::GatherAlong{Around(x.tensor(), dimension), Around(indices.tensor(), dimension),
                              Around(out, dimension), /*outside=*/NAN});
  return Record("Gather", out, {&x},
                [dimension, shape = x.shape(), indices = Saved(indices.tensor())](Gradients& g) {
                  const Tensor gradient = g.Take();
                  g.Give(0, Scattered(Tensor::Full(gradient.device(), shape, kFloat32, 0),
                                      dimension, indices.Get(), gradient));
                });
}

Variable IndexSelect(const Variable& x, int dimension, const Variable& indices) {
  constexpr const char* kOp = "IndexSelect";
  RequireDefined(kOp, "x", x);
  RequireDefined(kOp, "indices", indices);
  dimension = DimensionIn(kOp, x.shape(), dimension);
  TESSERA_CHECK(indices.shape().rank() <= 1, kOp, " takes a vector of indices, not ",
                indices.tensor().Describe());
  const Tensor entries = AsInt32(kOp, indices.tensor()).Flatten();
  const int64_t count = entries.elements();
  const Shape shape = x.shape().With(dimension, count);
  const Tensor lines = Around(x.tensor(), dimension);
  const int64_t outer = lines.shape()[0];
  const int64_t length = lines.shape()[1];
  const int64_t inner = lines.shape()[2];
  // Whole rows of floats, such as the tokens of an expert, have tuned kernels.
  if (outer == 1 && IsFloating(x.dtype())) {
    return Reshape(Embedding(entries, Reshape(x, {length, inner})), shape);
  }
  const Tensor out = Tensor::Empty(x.device(), shape, x.dtype());
  Launch(kernels::GatherAlong{lines, entries.Reshape({1, count, 1}), Around(out, dimension),
                              /*outside=*/NAN});
  // With the dimension moved to the front, backward is an embedding's, which sums the gradients of
  // a repeated index in parallel and in a fixed order.
  return Record(kOp, out, {&x}, [=, entries = Saved(entries)](Gradients& g) {
    const Tensor rows = Transpose(Around(g.Take(), dimension), 0, 1).tensor();
    const Tensor sums = Tensor::Empty(rows.device(), {length, outer * inner}, kFloat32);
    Launch(kernels::EmbeddingBackward{.indices = entries.Get(),
                                      .out_gradient = rows.Reshape({count, outer * inner}),
                                      .table_gradient = sums});
    g.Give(0, Transpose(sums.Reshape({length, outer, inner}), 0, 1).tensor());
  });
}

Variable ScatterAdd(const Variable& x, int dimension, const Variable& indices,
                    const Variable& source) {
  dimension = CheckIndices("ScatterAdd", x, dimension, indices);
  RequireDefined("ScatterAdd", "source", source);
  RequireCompatible(source.shape() == indices.shape(), "ScatterAdd", indices, source);
  const DType dtype = Promote(x.dtype(), source.dtype());
  // Sums in bf16 would round at every add.
  const Tensor start =
      Apply("ScatterAdd", Formula::kCopy, IsFloating(dtype) ? kFloat32 : dtype, x.tensor());
  const Tensor out =
      Cast(Scattered(start, dimension, indices.tensor(), source.tensor()), dtype).tensor();
  return Record(
      "ScatterAdd", out, {&x, &source}, [dimension, indices = Saved(indices)](Gradients& g) {
        Tensor gradient = g.Take();
        if (g.Needs(1)) {
          const Tensor picked =
              Tensor::Empty(gradient.device(), indices.Get().shape(), gradient.dtype());
          Launch(kernels::GatherAlong{Around(gradient, dimension), Around(indices.Get(), dimension),
                                      Around(picked, dimension), /*outside=*/0});
          g.Give(1, picked);
        }
        g.Give(0, std::move(gradient));
      });
}

}  // namespace tessera::ops
