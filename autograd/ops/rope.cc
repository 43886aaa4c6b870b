#include "tessera/autograd/ops/rope.h"

#include <cmath>
#include <vector>

#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/checks.h"
#include "tessera/tensor/kernels/rope.h"
#include "tessera/tensor/launch.h"
#include "tessera/tensor/transfer.h"

namespace tessera::ops {

Tensor RopeTable(Device& device, std::span<const float> frequencies, int64_t length) {
  const int64_t half = std::ssize(frequencies);
  std::vector<float> table(length * 2 * half);
  for (int64_t position = 0; position < length; ++position) {
    for (int64_t i = 0; i < half; ++i) {
      // The angle is rounded to fp32 first, as it was when the published models were trained.
      const double angle = static_cast<float>(position) * frequencies[i];
      table[2 * half * position + i] = static_cast<float>(std::cos(angle));
      table[2 * half * position + half + i] = static_cast<float>(std::sin(angle));
    }
  }
  return FromFloats(device, table, {length, 2 * half});
}

Variable Rope(const Variable& x, const Tensor& table) {
  RequireFloating("Rope", x);
  const Shape& shape = table.shape();
  RequireCompatible(x.shape().rank() == 3 && shape.rank() == 2 && table.dtype() == kFloat32 &&
                        x.shape()[1] <= shape[0] && shape[1] > 0 && shape[1] % 2 == 0 &&
                        x.shape()[2] % shape[1] == 0,
                    "Rope", x, table);
  const Tensor angles = table.Narrow(0, x.shape()[1]);
  const Tensor y = Tensor::EmptyLike(x.tensor());
  Launch(kernels::Rope{.x = x.tensor(), .table = angles, .y = y});
  return Record("Rope", y, {&x}, [angles = Saved(angles)](Gradients& g) {
    const Tensor gradient = g.Take();
    const Tensor turned = Recycle(gradient);
    Launch(kernels::Rope{.x = gradient, .table = angles.Get(), .y = turned, .inverse = true});
    g.Give(0, turned);
  });
}

}  // namespace tessera::ops
