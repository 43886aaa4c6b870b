#include "tessera/tensor/kernels/activation.h"

#include <cmath>
#include <numbers>

#include "tessera/tests/tensor/kernels/bench.h"

namespace tessera::testing {
namespace {

TESSERA_IN_BOTH_DTYPES(ActivationTest);

using kernels::ActivationBackward;
using kernels::ActivationForward;
using enum kernels::Activation;

constexpr std::array<int64_t, 6> kActivationSizes = {0, 1, 7, 64, 1029, 40003};

double PlainGelu(double x) {
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

double PlainSilu(double x) { return x / (1 + std::exp(-x)); }

double PlainExactGelu(double x) { return 0.5 * x * (1 + std::erf(x / std::numbers::sqrt2)); }

auto PlainFunctionOf(kernels::Activation activation) {
  if (activation == kSilu || activation == kSwiGlu) return PlainSilu;
  return activation == kGelu || activation == kGeGlu ? PlainGelu : PlainExactGelu;
}

// By finite differences, so that the kernels' own derivatives are not repeated here.
double SlopeOf(double (*function)(double), double x) {
  return (function(x + 1e-5) - function(x - 1e-5)) / 2e-5;
}

TEST_P(ActivationTest, GeluAndItsGradient) {
  for (const int64_t size : kActivationSizes) {
    SCOPED_TRACE(size);
    const Array x = RandomArray({size}, dtype(), 1, 6);
    const Array incoming = RandomArray({size}, dtype(), 2);
    const Values y = Tabulate(size, [&](int64_t i) { return PlainGelu(x[i]); });
    const Values gradient =
        Tabulate(size, [&](int64_t i) { return incoming[i] * SlopeOf(PlainGelu, x[i]); });
    Verify([&](Bench& bench) {
      const Tensor input = bench.Put(x);
      const Tensor out = bench.Blank({size}, dtype());
      Launch(ActivationForward{.x = input, .y = out, .activation = kGelu});
      bench.Expect("y", out, y, {.share = 1e-6, .scale = 1});
      Launch(ActivationBackward{
          .x = input, .y_gradient = bench.Put(incoming), .x_gradient = out, .activation = kGelu});
      // Near saturation, the rounding of the sigmoid is multiplied by up to 40.
      bench.Expect("x_gradient", out, gradient, {.share = 5e-6, .scale = 1});
    });
  }
}

// The tanh form is up to 5e-4 away, and 1 + erf has no digit left at the far negative end.
TEST_P(ActivationTest, ExactGeluIsAccurateInEveryRange) {
  for (const double first : {-8.0, -6.0, -4.0, -2.0, -1.0, 0.0, 1.0, 2.0, 5.0}) {
    SCOPED_TRACE(first);
    const Array x{{129}, dtype(), Tabulate(129, [&](int64_t i) {
                    return Rounded(first + i / 128.0, dtype());
                  })};
    const auto gelu = [](double v) { return 0.5 * v * std::erfc(-v / std::numbers::sqrt2); };
    const Values y = Tabulate(129, [&](int64_t i) { return gelu(x[i]); });
    const Values slopes = Tabulate(129, [&](int64_t i) { return SlopeOf(gelu, x[i]); });
    // Rounding the argument of erfc to fp32 alone gives a relative error of x^2 / 2^24.
    const Tolerance tolerance = first < -2 ? Tolerance{.share = 5e-6} : kFewOperations;
    Verify([&](Bench& bench) {
      const Tensor out = bench.Blank(x.shape, dtype());
      const Tensor gradient = bench.Put({x.shape, dtype(), Values(129, 1)});
      Launch(ActivationBackward{bench.Put(x), {}, gradient, gradient, {}, out, {}, kExactGelu});
      bench.Expect("y", out, y, tolerance);
      bench.Expect("slope", gradient, slopes, tolerance);
    });
  }
}

TEST_P(ActivationTest, SwiGluAndItsGradientsInPlace) {
  for (const int64_t size : kActivationSizes) {
    SCOPED_TRACE(size);
    const Array gate = RandomArray({size}, dtype(), 1, 6);
    const Array up = RandomArray({size}, dtype(), 2);
    const Array incoming = RandomArray({size}, dtype(), 3);
    const Values y = Tabulate(size, [&](int64_t i) { return PlainSilu(gate[i]) * up[i]; });
    const Values gate_gradient = Tabulate(
        size, [&](int64_t i) { return incoming[i] * up[i] * SlopeOf(PlainSilu, gate[i]); });
    const Values up_gradient =
        Tabulate(size, [&](int64_t i) { return incoming[i] * PlainSilu(gate[i]); });
    Verify([&](Bench& bench) {
      const Tensor gates = bench.Put(gate);
      const Tensor ups = bench.Put(up);
      const Tensor out = bench.Blank({size}, dtype());
      Launch(ActivationForward{gates, ups, out, kSwiGlu});
      bench.Expect("y", out, y, kFewOperations);
      Launch(ActivationBackward{gates, ups, bench.Put(incoming), gates, ups, {}, {}, kSwiGlu});
      bench.Expect("gate_gradient", gates, gate_gradient, {.share = 1e-6, .scale = 1});
      bench.Expect("up_gradient", ups, up_gradient, kFewOperations);
    });
  }
}

// As an MLP runs it: gate and up side by side, and everything in place.
std::function<void(Bench&)> MlpTrial(int64_t rows, int64_t width, kernels::Activation activation,
                                     bool accumulate, DType dtype) {
  const bool gated = IsGated(activation);
  const auto function = PlainFunctionOf(activation);
  const int64_t stride = gated ? 2 * width : width;
  const Array x = RandomArray({rows, stride}, dtype, 1, 3);
  const Array incoming = RandomArray({rows, width}, dtype, 2);
  const Array old = RandomArray({stride}, kFloat32, 3);
  Values y(rows * width);
  Values gradient(rows * stride);
  for (int64_t i = 0; i < rows * width; ++i) {
    const int64_t at = i / width * stride + i % width;
    const double up = gated ? x[at + width] : 1;
    y[i] = function(x[at]) * up;
    gradient[at] = incoming[i] * up * SlopeOf(function, x[at]);
    if (gated) gradient[at + width] = incoming[i] * function(x[at]);
  }
  Values sums = accumulate ? old.values : Values(stride);
  for (int64_t i = 0; i < rows * stride; ++i) sums[i % stride] += gradient[i];
  return [=](Bench& bench) {
    const Tensor input = bench.Put(x);
    const Tensor out = bench.Blank(incoming.shape, dtype);
    Launch(ActivationForward{input, {}, out, activation});
    bench.Expect("y", out, y, {.share = 1e-6, .scale = 1});
    const Tensor result = bench.Put(incoming);
    const Destination bias = bench.Target(old, accumulate);
    Launch(ActivationBackward{input, {}, result, input, {}, result, bias, activation});
    bench.Expect("y again", result, y, {.share = 1e-6, .scale = 1});
    bench.Expect("x_gradient", input, gradient, {.share = 5e-6, .scale = 1});
    bench.Expect("bias_gradient", bias.tensor, sums, {.share = 5e-6, .scale = 1});
  };
}

TEST_P(ActivationTest, BackwardRecomputesTheOutputAndGivesTheBiasGradient) {
  for (const auto& [rows, width] : {std::pair{0, 8}, {1, 1}, {5, 7}, {3, 72}, {600, 40}}) {
    for (const kernels::Activation activation :
         {kSilu, kGelu, kExactGelu, kSwiGlu, kGeGlu, kExactGeGlu}) {
      SCOPED_TRACE(absl::StrCat(rows, " x ", width, ", activation ", static_cast<int>(activation)));
      for (const bool accumulate : {false, true}) {
        Verify(MlpTrial(rows, width, activation, accumulate, dtype()));
      }
    }
  }
}

TEST_P(ActivationTest, SaturatesWithoutOverflowAndKeepsNan) {
  const Array x{{5}, dtype(), {-8192, -128, 128, 8192, NAN}};
  const Array ones{{5}, dtype(), Values(5, 1)};
  Verify([&](Bench& bench) {
    const Tensor input = bench.Put(x);
    const Tensor one = bench.Put(ones);
    const Tensor out = bench.Blank({5}, dtype());
    const Tensor other = bench.Blank({5}, dtype());
    Launch(ActivationForward{input, {}, out, kGelu});
    bench.Expect("gelu", out, {0, 0, 128, 8192, NAN}, {.share = 1e-20});
    Launch(ActivationBackward{input, {}, one, out, {}, {}, {}, kGelu});
    bench.Expect("gelu's slope", out, {0, 0, 1, 1, NAN}, {.share = 1e-12});
    Launch(ActivationBackward{input, one, one, out, other, {}, {}, kExactGeGlu});
    bench.Expect("exact gelu's slope", out, {0, 0, 1, 1, NAN}, {.share = 1e-12});
    bench.Expect("exact gelu", other, {0, 0, 128, 8192, NAN}, {.share = 1e-20});
    Launch(ActivationBackward{input, one, one, out, other, {}, {}, kSwiGlu});
    bench.Expect("silu's slope", out, {0, 0, 1, 1, NAN}, {.share = 1e-12});
    bench.Expect("silu", other, {0, 0, 128, 8192, NAN}, {.share = 1e-20});
  });
}

}  // namespace
}  // namespace tessera::testing
