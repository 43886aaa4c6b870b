#include "tessera/autograd/ops/matmul.h"

#include "tessera/autograd/ops/checks.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/linear.h"
#include "tessera/autograd/ops/strided.h"
#include "tessera/autograd/ops/view.h"
#include "tessera/autograd/recomputation.h"
#include "tessera/tensor/kernels/gemm.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {
namespace {

// Of tensors with the same leading dimensions.
Tensor BatchedGemm(const Tensor& a, bool transpose_a, const Tensor& b, bool transpose_b) {
  const int64_t m = a.shape()[transpose_a ? -1 : -2];
  const int64_t k = a.shape()[transpose_a ? -2 : -1];
  const int64_t n = b.shape()[transpose_b ? -2 : -1];
  const Shape shape = a.shape().With(-2, m).With(-1, n);
  if (k == 0 || shape.elements() == 0) return Tensor::Full(a.device(), shape, a.dtype(), 0);
  Tensor c = Tensor::Empty(a.device(), shape, a.dtype());
  Launch(kernels::Gemm{.a = a,
                       .b = b,
                       .c = c,
                       .m = m,
                       .n = n,
                       .k = k,
                       .transpose_a = transpose_a,
                       .transpose_b = transpose_b,
                       .batch = shape.elements() / (m * n)});
  return c;
}

Variable WithoutDimension(const Variable& x, int back) {
  std::vector<int64_t> extents = ExtentsOf(x.shape());
  extents.erase(extents.end() - back);
  return Reshape(x, Shape(extents));
}

}  // namespace

Variable Matmul(const Variable& x, const Variable& y) {
  RequireDefined("Matmul", "x", x);
  RequireDefined("Matmul", "y", y);
  RequireFloating("Matmul", x);
  RequireFloating("Matmul", y);
  const int x_rank = x.shape().rank();
  const int y_rank = y.shape().rank();
  RequireCompatible(x_rank >= 1 && y_rank >= 1 && x.shape()[-1] == y.shape()[y_rank == 1 ? -1 : -2],
                    "Matmul", x, y);
  if (y_rank == 1) return WithoutDimension(Matmul(x, Unsqueeze(y, 1)), 1);
  const DType dtype = Promote(x.dtype(), y.dtype());
  if (y_rank == 2) return Linear(x, Cast(y, dtype), {}, WeightLayout::kInputsByOutputs);
  if (x_rank == 1) return WithoutDimension(Matmul(Unsqueeze(x, 0), y), 2);

  Shape shape = (x_rank > y_rank ? x : y).shape();
  for (int back = 3; back <= std::min(x_rank, y_rank); ++back) {
    const int64_t left = x.shape()[-back];
    const int64_t right = y.shape()[-back];
    RequireCompatible(left == right || left == 1 || right == 1, "Matmul", x, y);
    shape = shape.With(-back, left == 1 ? right : left);
  }
  const auto spread = [&](const Variable& factor) {
    return Expand(Cast(factor, dtype),
                  shape.With(-2, factor.shape()[-2]).With(-1, factor.shape()[-1]));
  };
  const Variable a = spread(x);
  const Variable b = spread(y);
  const auto rule = [a = Saved(a), b = Saved(b)](Gradients& g) {
    const Tensor gradient = g.Take();
    if (g.Needs(0)) g.Give(0, BatchedGemm(gradient, false, b.Get(), true));
    if (g.Needs(1)) g.Give(1, BatchedGemm(a.Get(), true, gradient, false));
  };
  Recomputation::StopIfComplete();
  const auto compute = [&]() -> Recomputation::Results {
    return {BatchedGemm(a.tensor(), false, b.tensor(), false)};
  };
  // A result that is wider than its input, as attention scores are, is not worth its memory.
  const bool widens = b.shape()[-1] > a.shape()[-1];
  const auto results =
      widens ? compute() : Recomputation::Keep(a.shape().With(-1, b.shape()[-1]), compute);
  return Record("Matmul", results.front(), {&a, &b}, rule);
}

}  // namespace tessera::ops
