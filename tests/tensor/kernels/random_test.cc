#include "tessera/tensor/kernels/random.h"

#include <array>
#include <cmath>
#include <numbers>

#include "tessera/tests/tensor/kernels/bench.h"

namespace tessera::testing {
namespace {

TESSERA_IN_BOTH_DTYPES(DropoutTest);
using FillRandomTest = KernelTest;

using kernels::Distribution;

TEST_P(DropoutTest, AppliesItsMask) {
  const kernels::DropoutMask mask{.probability = 0.3F, .key = 11, .first_sample = 4};
  for (const Shape& shape :
       {Shape{0, 2, 8}, {2, 0, 8}, {1, 1, 1}, {3, 5, 7}, {2, 3, 16}, {3, 11, 1032}}) {
    SCOPED_TRACE(shape.ToString());
    const Array x = RandomArray(shape, dtype(), 1);
    const Values y = Tabulate(shape.elements(), [&](int64_t i) {
      const int64_t row = i / shape[2];
      const uint64_t key = mask.RowKey(row / shape[1], row % shape[1]);
      return Rounded(x[i] * mask.Factor(key, i % shape[2]), dtype());
    });
    Verify([&](Bench& bench) {
      const Tensor out = bench.Blank(shape, dtype());
      Launch(kernels::Dropout{.x = bench.Put(x), .y = out, .mask = mask});
      bench.Expect("y", out, y, kExact);
    });
  }
}

TEST_P(DropoutTest, APartOfEachSampleGetsItsPartOfTheWholeMask) {
  const kernels::DropoutMask whole{.probability = 0.3F, .key = 11, .first_sample = 4};
  kernels::DropoutMask part = whole;
  part.first_row = 2;
  part.gap_row = 3;
  part.gap = 6;
  part.first_column = 5;
  const std::array rows = {2, 3, 4, 11, 12};
  for (const int64_t width : {7, 72}) {
    const Array x = RandomArray({2, 5, width}, dtype(), 1);
    const Values y = Tabulate(x.shape.elements(), [&](int64_t i) {
      const uint64_t key = whole.RowKey(i / width / 5, rows[i / width % 5]);
      return Rounded(x[i] * whole.Factor(key, 5 + i % width), dtype());
    });
    Verify([&](Bench& bench) {
      const Tensor out = bench.Blank(x.shape, dtype());
      Launch(kernels::Dropout{.x = bench.Put(x), .y = out, .mask = part});
      bench.Expect("y", out, y, kExact);
    });
  }
}

// The bounds here and below are five standard deviations.
TEST(DropoutMaskTest, DropsItsShareAndNeighboursIndependently) {
  const kernels::DropoutMask mask{.probability = 0.25F, .key = 5};
  const auto drops = [&](int64_t row, int64_t column) {
    return mask.Factor(mask.RowKey(0, row), column) == 0 ? 1 : 0;
  };
  constexpr double kCount = 400 * 400;
  double dropped = 0;
  double with_right = 0;
  double with_below = 0;
  for (int64_t i = 0; i < kCount; ++i) {
    const int here = drops(i / 400, i % 400);
    dropped += here;
    with_right += here * drops(i / 400, i % 400 + 1);
    with_below += here * drops(i / 400 + 1, i % 400);
  }
  EXPECT_NEAR(dropped / kCount, 0.25, 0.0055);
  EXPECT_NEAR(with_right / kCount, 0.0625, 0.0036);
  EXPECT_NEAR(with_below / kCount, 0.0625, 0.0036);
}

TEST_F(FillRandomTest, FollowsItsFormulas) {
  constexpr int64_t kFirst = int64_t{1} << 40;
  for (const Distribution distribution : {Distribution::kNormal, Distribution::kUniform}) {
    for (const int64_t size : {0, 1, 7, 40003}) {
      SCOPED_TRACE(size);
      const Values expected = Tabulate(size, [&](int64_t i) {
        const uint64_t bits = kernels::Mix(9, kFirst + i);
        const double u = kernels::UnitInterval(bits);
        const double v = kernels::UnitInterval(bits >> 32);
        return 0.5 * (distribution == Distribution::kNormal
                          ? std::sqrt(-2 * std::log(u)) * std::cos(2 * std::numbers::pi * v)
                          : 2 * u - 1);
      });
      Verify([&](Bench& bench) {
        const Tensor out = bench.Blank({size}, kFloat32);
        Launch(kernels::FillRandom{out, distribution, 0.5F, 9, kFirst});
        bench.Expect("out", out, expected, {.share = 1e-6, .scale = 1});
      });
    }
  }
}

TEST_F(FillRandomTest, HasTheMomentsOfANormal) {
  constexpr int64_t kCount = 250000;
  const Tensor out = Tensor::Empty(device(), {kCount}, kFloat32);
  Launch(kernels::FillRandom{.out = out, .key = 1});
  std::array<double, 3> moments{};
  for (const double x : ValuesOf(out)) {
    moments = {moments[0] + x, moments[1] + x * x, moments[2] + x * x * x * x};
  }
  EXPECT_NEAR(moments[0] / kCount, 0, 0.01);
  EXPECT_NEAR(moments[1] / kCount, 1, 0.0142);
  EXPECT_NEAR(moments[2] / kCount, 3, 0.098);
}

TEST_F(FillRandomTest, GivesAnElementTheSameBitsWhereverShardsAreCut) {
  Verify([&](Bench& bench) {
    const Tensor whole = bench.Blank({20000}, kFloat32);
    const Tensor cut = bench.Blank({20000}, kFloat32);
    Launch(kernels::FillRandom{.out = whole, .scale = 0.02F, .key = 3});
    int64_t first = 0;
    for (const int64_t end : {1, 4, 23, 1000, 1015, 9999, 20000}) {
      Launch(kernels::FillRandom{
          .out = cut.Narrow(first, end - first), .scale = 0.02F, .key = 3, .first_index = first});
      first = end;
    }
    EXPECT_TRUE(ValuesOf(whole) == ValuesOf(cut));
  });
}

}  // namespace
}  // namespace tessera::testing
