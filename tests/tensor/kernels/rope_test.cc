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
    Launch(kernels::Rope{
        .x = input, .table = bench.Put(table), .y = out, .inverse = inverse, .head_dim = head_dim});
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
      Launch(
          kernels::Rope{input, bench.Put(table), input, /*inverse=*/false, spare, /*head_dim=*/16});
      bench.Expect("y", input, y, kExact);
    });
  }
}

TEST_P(RopeTest, LeavesTheRestOfAWiderHeadAlone) {
  // Position 0 makes a quarter turn, and position 1 a half turn. Heads of 18 are not aligned,
  // though their rows and the table are.
  for (const Shape& sizes : {Shape{1, 3}, {3, 8}, {8, 18}, {8, 24}, {24, 64}}) {
    const int64_t half = sizes[0];
    const int64_t head_dim = sizes[1];
    SCOPED_TRACE(head_dim);
    const Values quarters = {0, 1, -1, 0};
    const Array table{
        {2, 2 * half}, kFloat32, Tabulate(4 * half, [&](int64_t i) { return quarters[i / half]; })};
    const int64_t width = 4 * head_dim + 8;
    const Array x = RandomArray({3, 2, width}, dtype(), 1);
    const Values y = Tabulate(6 * width, [&](int64_t i) {
      const int64_t element = i % width % head_dim;
      if (i % width >= 4 * head_dim || element >= 2 * half) return x[i];
      return i / width % 2 == 1 ? -x[i] : element < half ? -x[i + half] : x[i - half];
    });
    Verify([&](Bench& bench) {
      const Tensor input = bench.Put(x);
      Launch(kernels::Rope{input, bench.Put(table), input, /*inverse=*/false, 8, head_dim});
      bench.Expect("y", input, y, kExact);
    });
  }
}

}  // namespace
}  // namespace tessera::testing
