#include "tessera/autograd/ops/embedding.h"

#include <vector>

#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/look_up.h"
#include "tessera/autograd/ops/strided.h"
#include "tessera/tensor/kernels/embedding.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {

Variable Embedding(const Tensor& indices, const Variable& table, std::optional<int64_t> padding) {
  return LookUp(indices, table, padding, 0, 0);
}

Variable LookUp(const Tensor& indices, const Variable& table, std::optional<int64_t> padding,
                int64_t entries_before, int64_t entries_after) {
  RequireDefined("Embedding", "indices", indices);
  RequireDefined("Embedding", "table", table);
  RequireFloating("Embedding", table);
  const Tensor rows = AsInt32("Embedding", indices);
  RequireCompatible(table.shape().rank() == 2, "Embedding", indices, table);
  const int64_t entries = entries_before + table.shape()[0] + entries_after;
  TESSERA_CHECK(!padding || !Differentiates({&table}) || (*padding >= 0 && *padding < entries),
                "Embedding has no row ", padding.value_or(0), " for padding in ",
                table.tensor().Describe());
  std::vector<int64_t> extents(indices.shape().extents().begin(), indices.shape().extents().end());
  extents.push_back(table.shape()[1]);
  const Tensor out = Tensor::Empty(table.device(), Shape(extents), table.dtype());
  Launch(kernels::EmbeddingForward{.indices = rows,
                                   .table = table.tensor(),
                                   .out = out,
                                   .entries_before = entries_before,
                                   .entries_after = entries_after});
  const int64_t skipped = padding.value_or(-1) - entries_before;
  return Record("Embedding", out, {&table}, [indices = Saved(rows), skipped](Gradients& g) {
    Launch(kernels::EmbeddingBackward{.indices = indices.Get(),
                                      .out_gradient = g.Take(),
                                      .table_gradient = g.Open(0, kFloat32),
                                      .padding = skipped});
  });
}

}  // namespace tessera::ops
