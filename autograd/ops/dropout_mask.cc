#include "tessera/autograd/ops/dropout_mask.h"

#include "tessera/autograd/parallel/token_split.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {

kernels::DropoutMask ForTokens(kernels::DropoutMask mask, const Tensor& x, int64_t first_column) {
  const auto& tokens = parallel::TokenSplit::Current();
  if (tokens == nullptr || mask.probability == 0) return mask;
  const bool is_gathered = x.shape().rank() >= 3 && x.shape()[1] == tokens->gathered_length();
  if (!is_gathered) tokens->RequireOwn("dropout", x);
  const auto positions = is_gathered ? tokens->GatheredPositions() : tokens->OwnPositions();
  const int64_t token_rows = x.shape().With(0, 1).With(1, 1).rows();
  mask.first_row = positions.front().first * token_rows;
  mask.gap_row = positions.front().count * token_rows;
  if (positions.size() > 1) mask.gap = (positions[1].first - positions[0].end()) * token_rows;
  mask.first_column = static_cast<uint32_t>(first_column);
  return mask;
}

Tensor ApplyMask(const kernels::DropoutMask& mask, const Tensor& x, Tensor out) {
  if (x.elements() == 0) return out;
  const int64_t samples = x.shape()[0];
  const int64_t columns = x.shape().rank() > 1 ? x.shape().columns() : 1;
  const Shape shape = {samples, x.elements() / samples / columns, columns};
  Launch(kernels::Dropout{.x = x.Reshape(shape), .y = out.Reshape(shape), .mask = mask});
  return out;
}

}  // namespace tessera::ops
