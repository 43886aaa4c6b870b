#include "tessera/tensor/kernels/norm.h"

#include <cmath>

#include "tessera/tests/tensor/kernels/bench.h"

namespace tessera::testing {
namespace {

TESSERA_IN_BOTH_DTYPES(NormTest);

constexpr float kNormEpsilon = 1e-3F;

// Rows and width. The widest rows do not fit a block's registers, and the most rows share blocks.
constexpr std::array<std::pair<int64_t, int64_t>, 7> kNormShapes = {
    {{0, 8}, {2, 1}, {3, 7}, {9, 64}, {19, 1032}, {3, 8200}, {2063, 8}}};

// The mean and rstd of each row.
Values PlainStatistics(const Array& x, bool centered) {
  const int64_t width = x.shape.columns();
  Values statistics;
  for (int64_t start = 0; start < x.shape.elements(); start += width) {
    double mean = 0;
    double variance = 0;
    for (int64_t i = 0; centered && i < width; ++i) mean += x[start + i] / width;
    for (int64_t i = 0; i < width; ++i) variance += std::pow(x[start + i] - mean, 2) / width;
    statistics.insert(statistics.end(), {mean, 1 / std::sqrt(variance + kNormEpsilon)});
  }
  return statistics;
}

std::function<void(Bench&)> NormForwardTrial(const Array& x, bool centered, bool adds,
                                             float offset = 0) {
  const int64_t width = x.shape.columns();
  const Array addend = RandomArray(x.shape, x.dtype, 2);
  const Array weight = RandomArray({width}, x.dtype, 3);
  const Array bias = RandomArray({width}, x.dtype, 4);
  Array sum = x;
  for (int64_t i = 0; adds && i < x.shape.elements(); ++i) {
    sum.values[i] = Rounded(x[i] + addend[i], x.dtype);
  }
  const Values statistics = PlainStatistics(sum, centered);
  const Values y = Tabulate(x.shape.elements(), [&](int64_t i) {
    const double* of_row = &statistics[i / width * 2];
    return (sum[i] - of_row[0]) * of_row[1] * (offset + weight[i % width]) +
           (centered ? bias[i % width] : 0);
  });
  return [=](Bench& bench) {
    const Tensor sums = adds ? bench.Blank(x.shape, x.dtype) : Tensor();
    const Tensor out = bench.Blank(x.shape, x.dtype);
    const Tensor saved = bench.Blank({x.shape.rows(), 2}, kFloat32);
    Launch(kernels::NormForward{bench.Put(x), bench.PutIf(adds, addend), bench.Put(weight),
                                bench.PutIf(centered, bias), sums, out, saved, centered,
                                kNormEpsilon, offset});
    if (adds) bench.Expect("sum", sums, sum.values, kExact);
    bench.Expect("y", out, y, kLongSum);
    bench.Expect("statistics", saved, statistics, kLongSum);
  };
}

struct NormBackwardCase {
  bool centered = false;  // And then with a bias.
  bool carries = false;   // In place.
  bool accumulate = false;
  bool frozen = false;  // No gradient for weight or bias.
  float offset = 0;
};

std::function<void(Bench&)> NormBackwardTrial(const Shape& shape, DType dtype, NormBackwardCase c) {
  const int64_t width = shape.columns();
  const Array x = RandomArray(shape, dtype, 1);
  const Array weight = RandomArray({width}, dtype, 2);
  const Array incoming = RandomArray(shape, dtype, 3);
  const Array carried = RandomArray(shape, dtype, 4);
  const Array old = RandomArray({width}, kFloat32, 5);
  const Array statistics{{shape.rows(), 2}, kFloat32, PlainStatistics(x, c.centered)};
  Values x_gradient = c.carries ? carried.values : Values(shape.elements());
  Values weight_gradient = c.accumulate ? old.values : Values(width);
  Values bias_gradient = weight_gradient;
  for (int64_t row = 0; row < shape.rows(); ++row) {
    const int64_t start = row * width;
    const double mean = statistics[2 * row];
    const double rstd = statistics[2 * row + 1];
    double mean_gradient = 0;
    double variance_gradient = 0;
    for (int64_t i = 0; i < width; ++i) {
      const double weighted = incoming[start + i] * (c.offset + weight[i]);
      mean_gradient -= c.centered ? weighted * rstd : 0;
      variance_gradient -= weighted * (x[start + i] - mean) * rstd * rstd * rstd / 2;
      weight_gradient[i] += incoming[start + i] * (x[start + i] - mean) * rstd;
      bias_gradient[i] += incoming[start + i];
    }
    for (int64_t i = 0; i < width; ++i) {
      x_gradient[start + i] +=
          incoming[start + i] * (c.offset + weight[i]) * rstd +
          (mean_gradient + 2 * variance_gradient * (x[start + i] - mean)) / width;
    }
  }
  return [=](Bench& bench) {
    const Destination out = bench.Target(carried, c.carries);
    const Destination weights = c.frozen ? Destination() : bench.Target(old, c.accumulate);
    const Destination biases =
        c.frozen || !c.centered ? Destination() : bench.Target(old, c.accumulate);
    Launch(kernels::NormBackward{bench.Put(x), bench.Put(weight), bench.Put(statistics),
                                 bench.Put(incoming), c.carries ? out.tensor : Tensor(), out.tensor,
                                 weights, biases, c.centered, c.offset});
    const Tolerance tolerance{.share = kLongSum.share, .scale = 1};
    bench.Expect("x_gradient", out.tensor, x_gradient, tolerance);
    if (weights.tensor) bench.Expect("weight_gradient", weights.tensor, weight_gradient, tolerance);
    if (biases.tensor) bench.Expect("bias_gradient", biases.tensor, bias_gradient, tolerance);
  };
}

TEST_P(NormTest, Forward) {
  for (const auto& [rows, width] : kNormShapes) {
    SCOPED_TRACE(absl::StrCat(rows, " x ", width));
    const Array x = RandomArray({std::min<int64_t>(rows, 300), width}, dtype(), 1);
    for (const bool centered : {false, true}) {
      for (const bool adds : {false, true}) Verify(NormForwardTrial(x, centered, adds));
    }
  }
}

// The mean of the squares less the square of the mean would be off by far more.
TEST_P(NormTest, FindsASmallVarianceAroundALargeMean) {
  const Array x{{1, 64}, dtype(), Tabulate(64, [](int64_t i) { return i % 2 == 0 ? 255 : 254; })};
  Array shifted = x;
  for (double& value : shifted.values) value += dtype() == kFloat32 ? 10000 : 0;
  Verify(NormForwardTrial(shifted, /*centered=*/true, /*adds=*/false));
}

TEST_P(NormTest, Backward) {
  for (const auto& [rows, width] : kNormShapes) {
    SCOPED_TRACE(absl::StrCat(rows, " x ", width));
    Verify(NormBackwardTrial({rows, width}, dtype(), {.carries = true}));
    Verify(NormBackwardTrial({rows, width}, dtype(), {.centered = true, .accumulate = true}));
  }
}

TEST_P(NormTest, BackwardWithFrozenWeights) {
  Verify(NormBackwardTrial({9, 24}, dtype(), {.centered = true, .carries = true, .frozen = true}));
}

// In bf16, 1 + weight must not be rounded before it is used.
TEST_P(NormTest, AddsAnOffsetToTheWeight) {
  for (const Shape& shape : {Shape{3, 7}, {9, 64}, {2, 8200}}) {
    SCOPED_TRACE(shape.ToString());
    Verify(NormForwardTrial(RandomArray(shape, dtype(), 1), /*centered=*/false, /*adds=*/true, 1));
    Verify(NormBackwardTrial(shape, dtype(), {.offset = 1}));
    Verify(NormBackwardTrial(shape, dtype(), {.centered = true, .offset = -0.5F}));
  }
}

}  // namespace
}  // namespace tessera::testing
