#include "tessera/runtime/optim/muon.h"

#include <algorithm>
#include <cmath>

#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/reduce.h"
#include "tessera/autograd/ops/unary.h"
#include "tessera/tensor/kernels/elementwise.h"
#include "tessera/tensor/kernels/gemm.h"
#include "tessera/tensor/launch.h"

namespace tessera::optim {
namespace {

// factor * x + addend, in the dtype of x.
Tensor Scaled(const Tensor& x, double factor, const Tensor& addend = {}) {
  Tensor out = Tensor::EmptyLike(x);
  Launch(kernels::ScaleAdd{
      .x = x, .addend = addend, .factor = static_cast<float>(factor), .out = out});
  return out;
}

Tensor Normalized(const Variable& matrix, DType dtype) {
  constexpr double kSmallestNorm = 1e-7;
  const Variable squares = ops::Sum(matrix * matrix);
  const Variable scale = ops::Rsqrt(ops::Clamp(squares, kSmallestNorm * kSmallestNorm, HUGE_VAL));
  Tensor out = Tensor::Empty(matrix.device(), matrix.shape(), dtype);
  Launch(kernels::ScaleAdd{.x = matrix.tensor(), .scale = scale.tensor(), .out = out});
  return out;
}

// a x + (b G + c G G) x, where G = x x'. A tall x takes the same from the right, with G = x' x.
Tensor NewtonSchulzStep(const Tensor& x) {
  constexpr float kA = 3.4445F, kB = -4.775F, kC = 2.0315F;
  const int64_t rows = x.shape()[0];
  const int64_t columns = x.shape()[1];
  const bool is_tall = rows > columns;
  const int64_t side = std::min(rows, columns);
  const Tensor gram = Tensor::Empty(x.device(), {side, side}, x.dtype());
  Launch(kernels::Gemm{.a = x,
                       .b = x,
                       .c = gram,
                       .m = side,
                       .n = side,
                       .k = std::max(rows, columns),
                       .transpose_a = is_tall,
                       .transpose_b = !is_tall});
  // The two terms nearly cancel, so they are added in fp32.
  const Tensor sum = Tensor::Empty(x.device(), gram.shape(), kFloat32);
  Launch(kernels::ScaleAdd{.x = gram, .factor = kB / kC, .out = sum});
  Launch(kernels::Gemm{.a = gram,
                       .b = gram,
                       .c = Destination{sum, /*accumulate=*/true},
                       .m = side,
                       .n = side,
                       .k = side});
  Launch(kernels::ScaleAdd{.x = sum, .factor = kC, .out = gram});
  Tensor next = Scaled(x, kA);
  Launch(kernels::Gemm{.a = is_tall ? x : gram,
                       .b = is_tall ? gram : x,
                       .c = Destination{next, /*accumulate=*/true},
                       .m = rows,
                       .n = columns,
                       .k = side});
  return next;
}

}  // namespace

Variable Orthogonalize(const Variable& matrix, DType dtype, int steps) {
  TESSERA_CHECK(
      matrix && matrix.shape().rank() == 2 && IsFloating(matrix.dtype()) && IsFloating(dtype),
      "Orthogonalize takes a float matrix and dtype, not ", matrix.tensor().Describe(), " and ",
      NameOf(dtype));
  Tensor x = Normalized(matrix.Detach(), dtype);
  for (int step = 0; step < steps; ++step) x = NewtonSchulzStep(x);
  return x;
}

Muon::Muon(const MuonOptions& options) : MatrixRule("muon"), options_(options) {
  TESSERA_CHECK(options.momentum >= 0 && options.momentum < 1,
                "Muon's momentum must be in [0, 1), not ", options.momentum);
  TESSERA_CHECK(options.steps >= 0, "Muon cannot take ", options.steps, " Newton-Schulz steps");
}

std::vector<Shape> Muon::StateShapes(const Shape& shape) const {
  TESSERA_CHECK(shape.rank() == 2, "Muon takes matrices, not a parameter of shape ",
                shape.ToString());
  return {shape};
}

Variable Muon::Direction(Matrix& matrix) const {
  const Shape shape = matrix.gradient.shape();
  const double beta = options_.momentum;
  Tensor update = Scaled(std::exchange(matrix.gradient, {}).tensor(), 1 - beta);
  const Tensor momentum = Scaled(matrix.state[0].tensor(), beta, update);
  matrix.state[0] = momentum;
  update = options_.nesterov ? Scaled(momentum, beta, update) : momentum;
  const Variable orthogonal = Orthogonalize(update, matrix.compute_dtype, options_.steps);
  return ops::Cast(orthogonal, kFloat32) * (0.2 * std::sqrt(std::max(shape[0], shape[1])));
}

}  // namespace tessera::optim
