#include "tessera/tensor/kernels/elementwise.h"

#include <cmath>

#include "tessera/tests/tensor/kernels/bench.h"

namespace tessera::testing {
namespace {

TESSERA_IN_BOTH_DTYPES(ElementwiseTest);

// How often the short operand repeats, and its size.
constexpr std::array<std::pair<int64_t, int64_t>, 8> kRepeats = {
    {{1, 0}, {0, 8}, {1, 1}, {37, 1}, {5, 7}, {6, 24}, {1, 1029}, {35, 1003}}};

TEST_P(ElementwiseTest, ScalesAndAddsAcrossDtypes) {
  for (const DType addend_dtype : {kFloat32, kBFloat16}) {
    for (const DType out_dtype : {kFloat32, kBFloat16}) {
      for (const auto& [repeats, period] : kRepeats) {
        SCOPED_TRACE(absl::StrCat(repeats, " x ", period, " of ", NameOf(addend_dtype), " into ",
                                  NameOf(out_dtype)));
        const Array x = RandomArray({repeats * period}, dtype(), 1);
        const Array addend = RandomArray({period}, addend_dtype, 2);
        const Values expected = Tabulate(repeats * period, [&](int64_t i) {
          return -0.75 * 3 * x[i] + addend[i % addend.shape.elements()];
        });
        Verify([&](Bench& bench) {
          const Tensor out = bench.Blank(x.shape, out_dtype);
          Launch(kernels::ScaleAdd{bench.Put(x), bench.Put(addend), bench.Put({{}, kFloat32, {3}}),
                                   -0.75F, out});
          bench.Expect("out", out, expected, {.share = 1e-6, .scale = 1});
        });
      }
    }
  }
}

TEST_P(ElementwiseTest, CastsToTheNearestAndTiesToEven) {
  Array x = RandomArray({40003}, kFloat32, 1);
  const Values special = {1 + 0x1p-8, 1 + 0x3p-8, -1 - 0x1p-8, 0x1.fffffep127, -INFINITY, NAN};
  std::ranges::copy(special, x.values.begin());
  std::ranges::copy(special, x.values.end() - std::ssize(special));
  Values expected = Tabulate(40003, [&](int64_t i) { return Rounded(x[i], dtype()); });
  if (dtype() == kBFloat16) {
    std::ranges::copy(Values{1, 1 + 0x1p-6, -1, INFINITY}, expected.begin());
  }
  Verify([&](Bench& bench) {
    const Tensor cast = bench.Blank(x.shape, dtype());
    const Tensor back = bench.Blank(x.shape, kFloat32);
    Launch(kernels::ScaleAdd{.x = bench.Put(x), .out = cast});
    Launch(kernels::ScaleAdd{.x = cast, .out = back});
    bench.Expect("back", back, expected, kExact);
  });
}

TEST_P(ElementwiseTest, ScalesAndAccumulatesInPlace) {
  const Array x = RandomArray({1032}, dtype(), 1);
  const Array old = RandomArray({1032}, kFloat32, 2);
  Verify([&](Bench& bench) {
    const Tensor tensor = bench.Put(x);
    const Tensor sum = bench.Put(old);
    for (const double scale : {1.0, 0.5}) {
      Launch(kernels::ScaleAdd{
          .x = tensor, .scale = bench.Put({{}, kFloat32, {scale}}), .out = tensor});
    }
    Launch(kernels::ScaleAdd{.x = tensor, .addend = sum, .out = sum});
    bench.Expect("sum", sum,
                 Tabulate(1032, [&](int64_t i) { return Rounded(x[i] / 2 + old[i], kFloat32); }),
                 kExact);
  });
}

TEST_P(ElementwiseTest, Multiplies) {
  for (const auto& [repeats, period] : kRepeats) {
    SCOPED_TRACE(absl::StrCat(repeats, " x ", period));
    const Array x = RandomArray({repeats * period}, dtype(), 1);
    const Array y = RandomArray({period}, dtype(), 2);
    const Values expected = Tabulate(repeats * period, [&](int64_t i) {
      return Rounded(x[i] * y[i % y.shape.elements()], dtype());
    });
    Verify([&](Bench& bench) {
      const Tensor out = bench.Blank(x.shape, dtype());
      Launch(kernels::Multiply{.x = bench.Put(x), .y = bench.Put(y), .out = out});
      bench.Expect("out", out, expected, kExact);
    });
  }
}

}  // namespace
}  // namespace tessera::testing
