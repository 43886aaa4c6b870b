#include "tessera/autograd/ops/dropout.h"

#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/dropout_mask.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {

Tensor ApplyMask(const kernels::DropoutMask& mask, const Tensor& x, Tensor out) {
  if (x.elements() == 0) return out;
  const int64_t samples = x.shape()[0];
  const int64_t columns = x.shape().rank() > 1 ? x.shape().columns() : 1;
  const Shape shape = {samples, x.elements() / samples / columns, columns};
  Launch(kernels::Dropout{.x = x.Reshape(shape), .y = out.Reshape(shape), .mask = mask});
  return out;
}

Variable Dropout(const Variable& x, float probability) {
  RequireDefined("Dropout", "x", x);
  RequireFloating("Dropout", x);
  const kernels::DropoutMask mask = DrawMask(probability);
  if (mask.probability == 0 || x.tensor().elements() == 0) return x;
  return Record("Dropout", ApplyMask(mask, x.tensor(), Tensor::EmptyLike(x.tensor())), {&x},
                [mask](Gradients& g) {
                  const Tensor gradient = g.Take();
                  g.Give(0, ApplyMask(mask, gradient, Recycle(gradient)));
                });
}

}  // namespace tessera::ops
