#include "tessera/autograd/ops/dropout.h"

#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/dropout_mask.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {

Variable Dropout(const Variable& x, float probability) {
  RequireFloating("Dropout", x);
  const kernels::DropoutMask mask = DrawMask(probability);
  if (mask.probability == 0 || x.tensor().elements() == 0) return x;
  const int64_t samples = x.shape()[0];
  const int64_t columns = x.shape().rank() > 1 ? x.shape().columns() : 1;
  const Shape shape = {samples, x.tensor().elements() / samples / columns, columns};
  const auto drop = [mask, shape](const Tensor& in, Tensor out) {
    Launch(kernels::Dropout{.x = in.Reshape(shape), .y = out.Reshape(shape), .mask = mask});
    return out;
  };
  return Record("Dropout", drop(x.tensor(), Tensor::EmptyLike(x.tensor())), {&x},
                [drop](Gradients& g) {
                  const Tensor gradient = g.Take();
                  g.Give(0, drop(gradient, Recycle(gradient)));
                });
}

}  // namespace tessera::ops
