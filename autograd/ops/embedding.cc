#include "tessera/autograd/ops/embedding.h"

#include <vector>

#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/strided.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/kernels/embedding.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {

Variable Embedding(const Tensor& indices, const Variable& table, std::optional<int64_t> padding) {
  RequireFloating("Embedding", table);
  const Tensor rows = AsInt32("Embedding", indices);
  RequireCompatible(table.shape().rank() == 2, "Embedding", indices, table);
  std::vector<int64_t> extents(indices.shape().extents().begin(), indices.shape().extents().end());
  extents.push_back(table.shape()[1]);
  const Tensor out = Tensor::Empty(table.device(), Shape(extents), table.dtype());
  Launch(kernels::EmbeddingForward{.indices = rows, .table = table.tensor(), .out = out});
  return Record("Embedding", out, {&table}, [indices = Saved(rows), padding](Gradients& g) {
    const auto [table_gradient, accumulate] = g.Open(0, kFloat32);
    if (!accumulate) Launch(kernels::Fill{.out = table_gradient});
    // The padding's row may hold a gradient from another use of the table, such as a tied head.
    const Tensor row = padding ? table_gradient.Narrow(*padding, 1) : Tensor();
    const Tensor before = padding ? Tensor::EmptyLike(row) : Tensor();
    if (padding) Launch(kernels::Copy{row, before});
    Launch(kernels::EmbeddingBackward{
        .indices = indices.Get(), .out_gradient = g.Take(), .table_gradient = table_gradient});
    if (padding) Launch(kernels::Copy{before, row});
  });
}

}  // namespace tessera::ops
