#include "tessera/autograd/ops/embedding.h"

#include <vector>

#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/strided.h"
#include "tessera/tensor/kernels/embedding.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {

Variable Embedding(const Tensor& indices, const Variable& table, std::optional<int64_t> padding) {
  RequireDefined("Embedding", "indices", indices);
  RequireDefined("Embedding", "table", table);
  RequireFloating("Embedding", table);
  const Tensor rows = AsInt32("Embedding", indices);
  RequireCompatible(table.shape().rank() == 2, "Embedding", indices, table);
  TESSERA_CHECK(
      !padding || !Differentiates({&table}) || (*padding >= 0 && *padding < table.shape()[0]),
      "Embedding has no row ", padding.value_or(0), " for padding in ", table.tensor().Describe());
  std::vector<int64_t> extents(indices.shape().extents().begin(), indices.shape().extents().end());
  extents.push_back(table.shape()[1]);
  const Tensor out = Tensor::Empty(table.device(), Shape(extents), table.dtype());
  Launch(kernels::EmbeddingForward{.indices = rows, .table = table.tensor(), .out = out});
  return Record("Embedding", out, {&table}, [indices = Saved(rows), padding](Gradients& g) {
    Launch(kernels::EmbeddingBackward{.indices = indices.Get(),
                                      .out_gradient = g.Take(),
                                      .table_gradient = g.Open(0, kFloat32),
                                      .padding = padding.value_or(-1)});
  });
}

}  // namespace tessera::ops
