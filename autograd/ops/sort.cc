// The ops of indexing.h that sort.
#include "tessera/tensor/kernels/sort.h"
#include "tessera/autograd/parallel/token_split.h"

#include <optional>
#include <utility>

#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/indexing.h"
#include "tessera/autograd/ops/strided.h"
#include "tessera/autograd/ops/view.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {
namespace {

struct Ranking {
  std::optional<int64_t> k;  // The whole dimension if unset.
  bool descending = false;
  bool with_values = true;
};

Ranked Rank(const char* op, const Variable& x, int dimension, const Ranking& ranking) {
  RequireDefined(op, "x", x);
  if (x.shape().rank() == 0 && !ranking.k) {
    const auto [values, indices] = Rank(op, Unsqueeze(x, 0), dimension, ranking);
    return {values ? Reshape(values, x.shape()) : values, Reshape(indices, x.shape())};
  }
  dimension = DimensionIn(op, x.shape(), dimension);
  parallel::TokenSplit::RequireAllColumns(op, x.shape(), dimension);
  const int64_t length = x.shape()[dimension];
  const int64_t k = ranking.k.value_or(length);
  TESSERA_CHECK(k >= 0 && k <= length, op, " cannot take ", k, " along dimension ", dimension,
                " of ", x.tensor().Describe());
  TESSERA_CHECK(std::in_range<int32_t>(length), op, " gives int32 indices, so dimension ",
                dimension, " of ", x.tensor().Describe(), " is too long");
  const Shape shape = x.shape().With(dimension, k);
  const Tensor values =
      ranking.with_values ? Tensor::Empty(x.device(), shape, x.dtype()) : Tensor();
  const Tensor indices = Tensor::Empty(x.device(), shape, kInt32);
  Launch(kernels::SortAlong{Around(x.tensor(), dimension),
                            values ? Around(values, dimension) : values, Around(indices, dimension),
                            ranking.descending});
  if (!values) return {.indices = indices};
  const auto rule = [dimension, whole = x.shape(), indices = Saved(indices)](Gradients& g) {
    const Tensor gradient = g.Take();
    Tensor spread = gradient.shape() == whole
                        ? Tensor::EmptyLike(gradient)
                        : Tensor::Full(gradient.device(), whole, gradient.dtype(), 0);
    Launch(kernels::ScatterAlong{Around(gradient, dimension), Around(indices.Get(), dimension),
                                 Around(spread, dimension)});
    g.Give(0, std::move(spread));
  };
  return {Record(op, values, {&x}, rule), indices};
}

}  // namespace

Ranked Sort(const Variable& x, int dimension, bool descending) {
  return Rank("Sort", x, dimension, {.descending = descending});
}

Variable Argsort(const Variable& x, int dimension, bool descending) {
  return Rank("Argsort", x, dimension, {.descending = descending, .with_values = false}).indices;
}

Ranked TopK(const Variable& x, int64_t k, int dimension) {
  return Rank("TopK", x, dimension, {.k = k, .descending = true});
}

}  // namespace tessera::ops
