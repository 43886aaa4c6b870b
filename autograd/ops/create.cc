#include "tessera/autograd/ops/create.h"

#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/strided.h"
#include "tessera/autograd/parallel/token_split.h"
#include "tessera/autograd/random_scope.h"
#include "tessera/tensor/kernels/random.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {
namespace {

Variable Drawn(Device& device, const Shape& shape, kernels::Distribution distribution,
               float scale) {
  TESSERA_CHECK(shape.rank() >= 1, "a random tensor needs a first dimension, for its samples");
  const RandomDraw draw = RandomScope::Draw();
  // Values for a rank's own tokens are its part of those for the whole sequence.
  const auto& tokens = parallel::TokenSplit::Current();
  const bool is_split = tokens != nullptr && shape.rank() >= 2 && shape[1] == tokens->own_length();
  const Shape whole = is_split ? shape.With(1, tokens->length()) : shape;
  const Tensor out = Tensor::Empty(device, whole, kFloat32);
  Launch(kernels::FillRandom{out, distribution, scale, draw.key,
                             draw.first_sample * whole.With(0, 1).elements()});
  return is_split ? tokens->TakeOwn(out, 1, 0) : out;
}

}  // namespace

Variable Arange(Device& device, int64_t count, DType dtype) {
  const Tensor out = Tensor::Empty(device, {count}, dtype);
  Launch(kernels::Map{.out = out,
                      .formula = Formula::kIndex,
                      .extents = out.shape(),
                      .strides = {{{}, {}, {}, StridesOf(out.shape(), out.shape())}}});
  return out;
}

Variable RandN(Device& device, const Shape& shape) {
  return Drawn(device, shape, kernels::Distribution::kNormal, 1);
}

Variable Rand(Device& device, const Shape& shape) {
  return Drawn(device, shape, kernels::Distribution::kUniform, 0.5F) + 0.5;
}

}  // namespace tessera::ops
