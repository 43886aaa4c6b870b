#include "tessera/autograd/ops/embedding.h"

#include <vector>

#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/kernels/embedding.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {

Variable Embedding(const Tensor& indices, const Variable& table) {
  RequireFloating("Embedding", table);
  RequireCompatible(indices && indices.dtype() == kInt32 && table.shape().rank() == 2, "Embedding",
                    indices, table);
  std::vector<int64_t> extents(indices.shape().extents().begin(), indices.shape().extents().end());
  extents.push_back(table.shape()[1]);
  const Tensor out = Tensor::Empty(table.device(), Shape(extents), table.dtype());
  Launch(kernels::EmbeddingForward{.indices = indices, .table = table.tensor(), .out = out});
  return Record("Embedding", out, {&table}, [indices = Saved(indices)](Gradients& g) {
    const auto [table_gradient, accumulate] = g.Open(0, kFloat32);
    if (!accumulate) Launch(kernels::Fill{.out = table_gradient});
    Launch(kernels::EmbeddingBackward{
        .indices = indices.Get(), .out_gradient = g.Take(), .table_gradient = table_gradient});
  });
}

}  // namespace tessera::ops
