#include "tessera/tensor/kernels/activation.h"

#include <cmath>
#include <numbers>

#include "tessera/tests/tensor/kernels/bench.h"

namespace tessera::testing {
namespace {

TESSERA_IN_BOTH_DTYPES(ActivationTest);

constexpr std::array<int64_t, 6> kActivationSizes = {0, 1, 7, 64, 1029, 40003};

double PlainGelu(double x) {
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

double PlainSilu(double x) { return x / (1 + std::exp(-x)); }

// By differences, so that the kernels' own derivatives are not repeated here.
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
      Launch(kernels::GeluForward{.x = input, .y = out});
      bench.Expect("y", out, y, {.share = 1e-6, .scale = 1});
      Launch(
          kernels::GeluBackward{.x = input, .y_gradient = bench.Put(incoming), .x_gradient = out});
      // Near saturation, the rounding of the sigmoid is multiplied by up to 40.
      bench.Expect("x_gradient", out, gradient, {.share = 5e-6, .scale = 1});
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
      Launch(kernels::SwiGluForward{.gate = gates, .up = ups, .y = out});
      bench.Expect("y", out, y, kFewOperations);
      Launch(kernels::SwiGluBackward{gates, ups, bench.Put(incoming), gates, ups});
      bench.Expect("gate_gradient", gates, gate_gradient, {.share = 1e-6, .scale = 1});
      bench.Expect("up_gradient", ups, up_gradient, kFewOperations);
    });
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
    Launch(kernels::GeluForward{input, out});
    bench.Expect("gelu", out, {0, 0, 128, 8192, NAN}, {.share = 1e-20});
    Launch(kernels::GeluBackward{input, one, out});
    bench.Expect("gelu's slope", out, {0, 0, 1, 1, NAN}, {.share = 1e-12});
    Launch(kernels::SwiGluBackward{input, one, one, out, other});
    bench.Expect("silu's slope", out, {0, 0, 1, 1, NAN}, {.share = 1e-12});
    bench.Expect("silu", other, {0, 0, 128, 8192, NAN}, {.share = 1e-20});
  });
}

}  // namespace
}  // namespace tessera::testing
