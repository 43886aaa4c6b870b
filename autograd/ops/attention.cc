#include "tessera/autograd/ops/attention.h"

#include <cmath>

#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/attend.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/dropout_mask.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {
namespace {

kernels::AttentionProblem CausalProblem(const Shape& query, int64_t heads, int64_t key_value_heads,
                                        const AttentionOptions& options) {
  return {.batch = query[0],
          .length = query[1],
          .key_length = query[1],
          .heads = heads,
          .key_value_heads = key_value_heads,
          .head_dim = options.head_dim,
          .scale = options.scale.value_or(static_cast<float>(1 / std::sqrt(options.head_dim))),
          .dropout = DrawMask(options.dropout)};
}

// The number of heads in each of `parts` equal parts of x, which must be [batch, length, width].
int64_t CountHeads(const Variable& x, int64_t head_dim, int64_t parts) {
  RequireFloating("CausalAttention", x);
  TESSERA_CHECK(x.shape().rank() == 3 && head_dim > 0 && x.shape()[2] > 0 &&
                    x.shape()[2] % (parts * head_dim) == 0,
                "CausalAttention cannot cut ", x.tensor().Describe(), " into heads of ", head_dim);
  return x.shape()[2] / (parts * head_dim);
}

}  // namespace

Variable Attend(const kernels::AttentionProblem& p, const Variable& query, const Variable& key,
                const Variable& value) {
  Device& device = query.device();
  const bool joined = !key;
  const Tensor output =
      Tensor::Empty(device, {p.batch, p.length, p.heads * p.head_dim}, query.dtype());
  const Tensor statistics = Tensor::Empty(device, {p.batch, p.heads, p.length}, kFloat32);
  Launch(kernels::AttentionForward{.query = query.tensor(),
                                   .key = (joined ? query : key).tensor(),
                                   .value = (joined ? query : value).tensor(),
                                   .output = output,
                                   .log_sum_exp = statistics,
                                   .problem = p});

  const auto rule = [p, joined, query = Saved(query), key = Saved(key), value = Saved(value),
                     output = Saved(output), statistics = Saved(statistics)](Gradients& g) {
    const Tensor query_gradient = Tensor::EmptyLike(query.Get());
    const Tensor key_gradient = joined ? query_gradient : Tensor::EmptyLike(key.Get());
    const Tensor value_gradient = joined ? query_gradient : Tensor::EmptyLike(value.Get());
    Launch(
        kernels::AttentionBackward{.query = query.Get(),
                                   .key = (joined ? query : key).Get(),
                                   .value = (joined ? query : value).Get(),
                                   .output = output.Get(),
                                   .log_sum_exp = statistics.Get(),
                                   .output_gradient = g.Take(),
                                   .query_gradient = query_gradient,
                                   .key_gradient = key_gradient,
                                   .value_gradient = value_gradient,
                                   .problem = p,
                                   .deterministic = !query_gradient.device().nondeterministic()});
    g.Give(0, query_gradient);
    g.Give(1, key_gradient);
    g.Give(2, value_gradient);
  };
  return Record("Attention", output, {&query, &key, &value}, rule);
}

Variable AttendToSelf(const Variable& qkv, int64_t heads, int64_t key_value_heads,
                      std::optional<float> scale, float dropout) {
  const int64_t head_dim = qkv.shape()[2] / (heads + 2 * key_value_heads);
  kernels::AttentionProblem p =
      CausalProblem(qkv.shape(), heads, key_value_heads, {head_dim, scale, dropout});
  p.key_column = heads * head_dim;
  p.value_column = (heads + key_value_heads) * head_dim;
  return Attend(p, qkv);
}

Variable CausalAttention(const Variable& query, const Variable& key, const Variable& value,
                         const AttentionOptions& options) {
  const int64_t heads = CountHeads(query, options.head_dim, 1);
  const int64_t key_value_heads = key.shape().columns() / options.head_dim;
  RequireCompatible(key.dtype() == query.dtype() &&
                        key.shape() == query.shape().With(2, key_value_heads * options.head_dim) &&
                        key_value_heads > 0 && heads % key_value_heads == 0,
                    "CausalAttention", query, key);
  RequireCompatible(value.dtype() == key.dtype() && value.shape() == key.shape(), "CausalAttention",
                    key, value);
  return Attend(CausalProblem(query.shape(), heads, key_value_heads, options), query, key, value);
}

Variable CausalAttention(const Variable& packed, const AttentionOptions& options) {
  const int64_t heads = CountHeads(packed, options.head_dim, 3);
  return AttendToSelf(packed, heads, heads, options.scale, options.dropout);
}

}  // namespace tessera::ops
