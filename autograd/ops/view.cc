#include "tessera/autograd/ops/view.h"

#include "tessera/autograd/node.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/kernels/elementwise.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {

Variable Reshape(const Variable& x, const Shape& shape) {
  return Record("Reshape", x.tensor().Reshape(shape), {&x},
                [](Gradients& g) { g.Give(0, g.Take()); });
}

Variable Narrow(const Variable& x, int64_t first, int64_t count) {
  return Record("Narrow", x.tensor().Narrow(first, count), {&x}, [first, count](Gradients& g) {
    const auto [whole, accumulate] = g.Open(0, kFloat32);
    if (!accumulate) Launch(kernels::Fill{.out = whole});
    const Tensor part = whole.Narrow(first, count);
    Launch(kernels::ScaleAdd{.x = g.Take(), .addend = part, .out = part});
  });
}

}  // namespace tessera::ops
