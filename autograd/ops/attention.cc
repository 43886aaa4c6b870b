#include "tessera/autograd/ops/attention.h"

#include <cmath>

#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/dropout_mask.h"
#include "tessera/tensor/kernels/attention.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {
namespace {

// With `packed`, all three variables are the same one.
Variable Attend(const Variable& query, const Variable& key, const Variable& value,
                const AttentionOptions& options, bool packed) {
  RequireFloating("CausalAttention", query);
  const int64_t parts = packed ? 3 : 1;
  const int64_t head_dim = options.head_dim;
  TESSERA_CHECK(query.shape().rank() == 3 && head_dim > 0 && query.shape()[2] > 0 &&
                    query.shape()[2] % (parts * head_dim) == 0,
                "CausalAttention cannot cut ", query.tensor().Describe(), " into heads of ",
                head_dim);
  const int64_t width = query.shape()[2] / parts;
  const int64_t key_width = key.shape().columns() / parts;
  RequireCompatible(key.dtype() == query.dtype() &&
                        key.shape() == query.shape().With(2, parts * key_width) && key_width > 0 &&
                        key_width % head_dim == 0 && width % key_width == 0,
                    "CausalAttention", query, key);
  RequireCompatible(value.dtype() == key.dtype() && value.shape() == key.shape(), "CausalAttention",
                    key, value);

  const kernels::AttentionProblem p{
      .batch = query.shape()[0],
      .length = query.shape()[1],
      .heads = width / head_dim,
      .key_value_heads = key_width / head_dim,
      .head_dim = head_dim,
      .key_column = packed ? width : 0,
      .value_column = packed ? 2 * width : 0,
      .scale = options.scale.value_or(static_cast<float>(1 / std::sqrt(head_dim))),
      .dropout = DrawMask(options.dropout)};
  const Tensor output = Tensor::Empty(query.device(), {p.batch, p.length, width}, query.dtype());
  const Tensor statistics = Tensor::Empty(query.device(), {p.batch, p.heads, p.length}, kFloat32);
  Launch(kernels::AttentionForward{.query = query.tensor(),
                                   .key = key.tensor(),
                                   .value = value.tensor(),
                                   .output = output,
                                   .log_sum_exp = statistics,
                                   .problem = p});

  const auto rule = [p, packed, query = Saved(query), key = Saved(key), value = Saved(value),
                     output = Saved(output), statistics = Saved(statistics)](Gradients& g) {
    const Tensor query_gradient = Tensor::EmptyLike(query.Get());
    const Tensor key_gradient = packed ? query_gradient : Tensor::EmptyLike(key.Get());
    const Tensor value_gradient = packed ? query_gradient : Tensor::EmptyLike(value.Get());
    Launch(kernels::AttentionBackward{.query = query.Get(),
                                      .key = key.Get(),
                                      .value = value.Get(),
                                      .output = output.Get(),
                                      .log_sum_exp = statistics.Get(),
                                      .output_gradient = g.Take(),
                                      .query_gradient = query_gradient,
                                      .key_gradient = key_gradient,
                                      .value_gradient = value_gradient,
                                      .problem = p});
    g.Give(0, query_gradient);
    if (packed) return;
    g.Give(1, key_gradient);
    g.Give(2, value_gradient);
  };
  return Record("CausalAttention", output, {&query, &key, &value}, rule);
}

}  // namespace

Variable CausalAttention(const Variable& query, const Variable& key, const Variable& value,
                         const AttentionOptions& options) {
  return Attend(query, key, value, options, /*packed=*/false);
}

Variable CausalAttention(const Variable& packed, const AttentionOptions& options) {
  return Attend(packed, packed, packed, options, /*packed=*/true);
}

}  // namespace tessera::ops
