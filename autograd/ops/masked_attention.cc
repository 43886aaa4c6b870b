#include <cmath>

#include "tessera/autograd/ops/attention.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/compare.h"
#include "tessera/autograd/ops/create.h"
#include "tessera/autograd/ops/dropout.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/matmul.h"
#include "tessera/autograd/ops/reduce.h"
#include "tessera/autograd/ops/view.h"

namespace tessera::ops {

Variable ScaledDotProductAttention(const Variable& query, const Variable& key,
                                   const Variable& value, const DotProductOptions& options) {
  constexpr const char* kOp = "ScaledDotProductAttention";
  RequireCompatible(
      query.shape().rank() >= 2 && key.shape().rank() >= 2 && query.shape()[-1] == key.shape()[-1],
      kOp, query, key);
  RequireCompatible(value.shape().rank() >= 2 && key.shape()[-2] == value.shape()[-2], kOp, key,
                    value);
  const double scale = options.scale.value_or(1 / std::sqrt(query.shape()[-1]));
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
  // The filler is finite, so that a query with no key at all gives zeros rather than NaN.
  const Variable weights =
      allowed ? Where(allowed, Softmax(Where(allowed, scores, -1e38)), 0) : Softmax(scores);
  return Matmul(Dropout(Cast(weights, value.dtype()), options.dropout), value);
}

}  // namespace tessera::ops
