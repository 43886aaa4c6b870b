#include "tessera/tensor/kernels/rope.h"

#include <cmath>
#include <complex>

#include "tessera/tests/tensor/kernels/bench.h"

namespace tessera::testing {
namespace {

TESSERA_IN_BOTH_DTYPES(RopeTest);

// The inverse is done in place.
std::function<void(Bench&)> RopeTrial(const Shape& shape, DType dtype, bool inverse) {
  const int64_t length = shape[1];
  const int64_t heads = shape[2];
  const int64_t head_dim = shape[3];
  const int64_t half = head_dim / 2;
  const Array x = RandomArray({shape[0], length, heads * head_dim}, dtype, 1);
  const Array angles = RandomArray({length, half}, kFloat32, 2, 3);
  const Array table{{length, head_dim}, kFloat32, Tabulate(length * head_dim, [&](int64_t i) {
                      const double angle = angles[i / head_dim * half + i % half];
                      return i % head_dim < half ? std::cos(angle) : std::sin(angle);
                    })};
  Values y(shape.elements());
  for (int64_t head = 0; head < shape.rows(); ++head) {
    for (int64_t i = 0; i < half; ++i) {
      const int64_t at = head * head_dim + i;
      const double angle = angles[head / heads % length * half + i];
      const auto turned =
          std::complex(x[at], x[at + half]) * std::polar(1.0, inverse ? -angle : angle);
      y[at] = turned.real();
      y[at + half] = turned.imag();
    }
  }
  return [=](Bench& bench) {
    const Tensor input = bench.Put(x);
    const Tensor out = inverse ? input : bench.Blank(x.shape, dtype);
    Launch(kernels::Rope{.x = input, .table = bench.Put(table), .y = out, .inverse = inverse});
    bench.Expect("y", out, y, kFewOperations);
  };
}

TEST_P(RopeTest, TurnsEachPairByTheAngleOfItsPosition) {
  // Batch, length, heads and head_dim.
  for (const Shape& shape : {Shape{0, 3, 2, 8},
                             {2, 0, 2, 8},
                             {1, 1, 1, 2},
                             {2, 5, 3, 6},
                             {2, 3, 2, 16},
                             {1, 2, 3, 24},
                             {3, 37, 3, 128}}) {
    SCOPED_TRACE(shape.ToString());
    for (const bool inverse : {false, true}) Verify(RopeTrial(shape, dtype(), inverse));
  }
}

TEST_P(RopeTest, LeavesSpareColumnsAlone) {
  // A quarter turn makes (a, b) into (-b, a).
  const Array table{{1, 16}, kFloat32, Tabulate(16, [](int64_t i) { return i / 8; })};
  for (const int64_t spare : {3, 16}) {
    const int64_t width = 32 + spare;
    const Array x = RandomArray({3, 1, width}, dtype(), 1);
    const Values y = Tabulate(3 * width, [&](int64_t i) {
      return i % width >= 32 ? x[i] : i % width % 16 < 8 ? -x[i + 8] : x[i - 8];
    });
    Verify([&](Bench& bench) {
      const Tensor input = bench.Put(x);
      Launch(kernels::Rope{input, bench.Put(table), input, /*inverse=*/false, spare});
      bench.Expect("y", input, y, kExact);
    });
  }
}

}  // namespace
}  // namespace tessera::testing
