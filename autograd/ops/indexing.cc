#include "tessera/autograd/ops/indexing.h"

#include <cmath>

#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/strided.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {
namespace {

int CheckIndices(const char* op, const Variable& x, int dimension, const Variable& indices) {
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

// For a result whose elements are those of x at `indices`.
Variable Picked(const char* op, const Tensor& out, const Variable& x, int dimension,
                const Tensor& indices) {
  return Record(op, out, {&x},
                [dimension, shape = x.shape(), indices = Saved(indices)](Gradients& g) {
                  const Tensor gradient = g.Take();
                  g.Give(0, Scattered(Tensor::Full(gradient.device(), shape, kFloat32, 0),
                                      dimension, indices.Get(), gradient));
                });
}

}  // namespace

Variable Gather(const Variable& x, int dimension, const Variable& indices) {
  dimension = CheckIndices("Gather", x, dimension, indices);
  const Tensor out = Tensor::Empty(x.device(), indices.shape(), x.dtype());
  Launch(kernels::GatherAlong{Around(x.tensor(), dimension), Around(indices.tensor(), dimension),
                              Around(out, dimension), /*outside=*/NAN});
  return Picked("Gather", out, x, dimension, indices.tensor());
}

Variable ScatterAdd(const Variable& x, int dimension, const Variable& indices,
                    const Variable& source) {
  dimension = CheckIndices("ScatterAdd", x, dimension, indices);
  RequireCompatible(source && source.shape() == indices.shape(), "ScatterAdd", indices, source);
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

Ranked TopK(const Variable& x, int64_t k, int dimension) {
  dimension = DimensionIn("TopK", x.shape(), dimension);
  TESSERA_CHECK(k >= 0 && k <= x.shape()[dimension], "TopK cannot take ", k, " along dimension ",
                dimension, " of ", x.tensor().Describe());
  const Shape shape = x.shape().With(dimension, k);
  const Tensor values = Tensor::Empty(x.device(), shape, x.dtype());
  const Tensor indices = Tensor::Empty(x.device(), shape, kInt32);
  Launch(kernels::TopAlong{Around(x.tensor(), dimension), Around(values, dimension),
                           Around(indices, dimension)});
  return {Picked("TopK", values, x, dimension, indices), indices};
}

}  // namespace tessera::ops
