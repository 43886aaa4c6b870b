#include <cmath>

#include "tessera/autograd/ops/attend.h"
#include "tessera/autograd/ops/attention.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/compare.h"
#include "tessera/autograd/ops/create.h"
#include "tessera/autograd/ops/dropout.h"
#include "tessera/autograd/ops/dropout_mask.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/matmul.h"
#include "tessera/autograd/ops/reduce.h"
#include "tessera/autograd/ops/view.h"
#include "tessera/autograd/parallel/token_split.h"

namespace tessera::ops {
namespace {

// Runs the fused attention kernel with each head as a batch entry. Returns undefined if the kernel
// does not support the inputs.
Variable AttendWithoutScores(const Variable& query, const Variable& key, const Variable& value,
                             bool causal, float scale) {
  const int64_t length = query.shape()[-2];
  const int64_t head_dim = query.shape()[-1];
  const Shape& shape = query.shape();
  for (const Variable* other : {&key, &value}) {
    if (other->dtype() != query.dtype() || other->shape()[-1] != head_dim ||
        other->shape().rank() > shape.rank() || other->tensor().elements() == 0) {
      return {};
    }
    for (int back = 3; back <= other->shape().rank(); ++back) {
      if (other->shape()[-back] != 1 && other->shape()[-back] != shape[-back]) return {};
    }
  }
  if (!IsFloating(query.dtype()) || shape.elements() == 0 || !(scale > 0)) return {};
  // Causality counts from the first key here, so the keys past the last query are never seen.
  if (causal && key.shape()[-2] < length) return {};
  const int64_t key_length = causal ? length : key.shape()[-2];
  const int64_t batch = shape.elements() / length / head_dim;
  const auto of_keys = [&](const Variable& x) {
    const Variable seen = x.shape()[-2] == key_length ? x : Narrow(x, -2, 0, key_length);
    return Reshape(Expand(seen, shape.With(-2, key_length)), {batch, key_length, head_dim});
  };
  const kernels::AttentionProblem p{.batch = batch,
                                    .length = length,
                                    .key_length = key_length,
                                    .heads = 1,
                                    .key_value_heads = 1,
                                    .head_dim = head_dim,
                                    .scale = scale,
                                    .causal = causal};
  const Variable queries = Reshape(query, {batch, length, head_dim});
  const Variable keys = of_keys(key);
  return Reshape(Attend(p, queries, keys, of_keys(value)), shape);
}

}  // namespace

Variable ScaledDotProductAttention(const Variable& query, const Variable& key,
                                   const Variable& value, const DotProductOptions& options) {
  constexpr const char* kOp = "ScaledDotProductAttention";
  RequireDefined(kOp, "query", query);
  RequireDefined(kOp, "key", key);
  RequireDefined(kOp, "value", value);
  RequireCompatible(
      query.shape().rank() >= 2 && key.shape().rank() >= 2 && query.shape()[-1] == key.shape()[-1],
      kOp, query, key);
  RequireCompatible(value.shape().rank() >= 2 && key.shape()[-2] == value.shape()[-2], kOp, key,
                    value);
  for (const Variable* other : {&key, &value}) {
    for (int back = 3; back <= std::min(query.shape().rank(), other->shape().rank()); ++back) {
      const int64_t ours = query.shape()[-back];
      const int64_t theirs = other->shape()[-back];
      RequireCompatible(ours == theirs || ours == 1 || theirs == 1, kOp, query, *other);
    }
  }
  TESSERA_CHECK(parallel::TokenSplit::Current() == nullptr, kOp,
                " cannot go with context or tensor parallelism; use CausalAttention");
  const double scale = options.scale.value_or(1 / std::sqrt(query.shape()[-1]));
  // The kernel would draw other dropout masks than those below, which must not change between
  // releases.
  if (!options.mask && !Drops(options.dropout)) {
    if (Variable y =
            AttendWithoutScores(query, key, value, options.causal, static_cast<float>(scale)))
      return y;
  }
  Variable scores = Cast(Matmul(query, Transpose(key, -1, -2)), kFloat32) * scale;

  Variable allowed = options.mask;
  if (allowed && IsFloating(allowed.dtype())) {
    scores = scores + options.mask;
    allowed = Gt(options.mask, -HUGE_VAL);
  }
  if (options.causal) {
    const Variable earlier = Ge(Unsqueeze(Arange(query.device(), query.shape()[-2]), 1),
                                Arange(query.device(), key.shape()[-2]));
    allowed = allowed ? LogicalAnd(allowed, earlier) : earlier;
  }
  // The masking value is finite, so that a query with no key at all gives zeros rather than NaN.
  const Variable weights =
      allowed ? Where(allowed, Softmax(Where(allowed, scores, -1e38)), 0) : Softmax(scores);
  return Matmul(Dropout(Cast(weights, value.dtype()), options.dropout), value);
}

}  // namespace tessera::ops
