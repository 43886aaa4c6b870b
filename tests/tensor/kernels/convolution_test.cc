#include "tessera/tensor/kernels/convolution.h"

#include <cmath>
#include <random>

#include "tessera/tensor/cpu/convolution.h"
#include "tessera/tensor/kernels/im2col.h"
#include "tessera/tests/support/values.h"
#include "tessera/tests/tensor/kernels/bench.h"

namespace tessera::testing {
namespace {

using kernels::ConvolutionAxis;
using kernels::ConvolutionPass;
using kernels::ConvolutionProblem;

TESSERA_IN_BOTH_DTYPES(ConvolutionTest);

// Random operands, and the results of all three passes.
struct ExactConvolution {
  ExactConvolution(const ConvolutionProblem& p, DType dtype)
      : x(RandomArray({p.x_elements()}, dtype, 1)),
        weight(RandomArray({p.weight_elements()}, dtype, 2)),
        y_gradient(RandomArray({p.y_elements()}, dtype, 3)),
        y(p.y_elements()),
        x_gradient(p.x_elements()),
        weight_gradient(p.weight_elements()) {
    const int64_t reads = p.group_inputs() * p.taps();
    for (int64_t out = 0; out < p.y_elements(); ++out) {
      const int64_t sample = out / p.output_area() / p.outputs;
      const int64_t channel = out / p.output_area() % p.outputs;
      const int64_t top = out % p.output_area() / p.width.output() * p.height.stride;
      const int64_t left = out % p.width.output() * p.width.stride;
      for (int64_t i = 0; i < reads; ++i) {
        const int64_t row =
            top + i % p.taps() / p.width.kernel * p.height.dilation - p.height.padding;
        const int64_t column = left + i % p.width.kernel * p.width.dilation - p.width.padding;
        if (row < 0 || row >= p.height.input || column < 0 || column >= p.width.input) continue;
        const int64_t input = channel / p.group_outputs() * p.group_inputs() + i / p.taps();
        const int64_t in =
            ((sample * p.inputs + input) * p.height.input + row) * p.width.input + column;
        const int64_t tap = channel * reads + i;
        y[out] += x[in] * weight[tap];
        x_gradient[in] += y_gradient[out] * weight[tap];
        weight_gradient[tap] += y_gradient[out] * x[in];
      }
    }
  }

  Array x, weight, y_gradient;
  Values y, x_gradient, weight_gradient;
};

std::string DescribeConvolution(const ConvolutionProblem& p) {
  const auto axis = [](const ConvolutionAxis& a) {
    return Shape{a.input, a.kernel, a.stride, a.padding, a.dilation}.ToString();
  };
  return Shape{p.batch, p.inputs, p.outputs, p.groups}.ToString() + axis(p.height) + axis(p.width);
}

// With `adds`, there is a bias and the weight's gradient accumulates.
std::function<void(Bench&)> ConvolutionTrial(const ConvolutionProblem& p, DType dtype, bool adds) {
  ExactConvolution exact(p, dtype);
  const Array bias = RandomArray({p.outputs}, dtype, 4);
  const Array old = RandomArray({p.weight_elements()}, kFloat32, 5);
  Tolerance of_y = kLongSum;
  if (adds) {
    // The sum may be rounded before the bias is added.
    if (dtype == kBFloat16) of_y = {.share = 0x1p-8};
    for (int64_t i = 0; i < p.y_elements(); ++i) {
      of_y.scale = std::max(of_y.scale, std::abs(exact.y[i]));
      exact.y[i] += bias[i / p.output_area() % p.outputs];
    }
    for (int64_t i = 0; i < p.weight_elements(); ++i) exact.weight_gradient[i] += old[i];
  }
  return [=](Bench& bench) {
    const Tensor x = bench.Put(exact.x);
    const Tensor weight = bench.Put(exact.weight);
    const Tensor y_gradient = bench.Put(exact.y_gradient);
    const Tensor y = bench.Blank(y_gradient.shape(), dtype);
    const Tensor x_gradient = bench.Blank(x.shape(), dtype);
    const Destination weight_gradient = bench.Target(old, adds);
    Launch(kernels::ConvolutionForward{x, weight, bench.PutIf(adds, bias), y, p});
    Launch(kernels::ConvolutionInputGradient{y_gradient, weight, x_gradient, p});
    Launch(kernels::ConvolutionWeightGradient{y_gradient, x, weight_gradient, p});
    bench.Expect("y", y, exact.y, of_y);
    bench.Expect("x's gradient", x_gradient, exact.x_gradient, kLongSum);
    bench.Expect("the weight's gradient", weight_gradient.tensor, exact.weight_gradient, kLongSum);
  };
}

// An axis is its input, kernel, stride, padding and dilation.
TEST_P(ConvolutionTest, SumsTheProductsOfEachWindow) {
  for (const ConvolutionProblem& p : std::vector<ConvolutionProblem>{
           {1, 1, 1, 1, {}, {}},
           {2, 3, 5, 1, {7, 3, 1, 1}, {6, 3, 1, 1}},
           {2, 6, 10, 2, {9, 3, 2, 1, 2}, {11, 2, 1, 3, 1}},
           {2, 32, 48, 1, {6, 3, 2, 1}, {6, 3, 2, 1}},
           {3, 24, 40, 1, {3, 1}, {5, 1}},               // Pointwise.
           {2, 3, 16, 1, {9, 4, 4}, {8, 4, 4}},          // Patches, with a row to spare.
           {3, 20, 20, 20, {5, 3, 1, 1}, {6, 3, 1, 1}},  // Depthwise.
           {2, 3, 6, 3, {5, 2, 2}, {5, 3, 1, 0, 2}},     // Two outputs from each input.
           {2, 17, 17, 17, {}, {300, 4, 1, 3}},          // As in a causal convolution.
           {1, 20, 1, 1, {10, 2, 1, 1}, {1, 3, 2, 2}},   // The kernel is wider than the input.
           {3, 16, 16, 1, {}, {2, 2, 3, 1}},             // So is the stride.
           {2, 6, 4, 2, {2, 3, 1, 1}, {2, 3, 1, 1}},
           {1, 2, 2, 1, {1, 1, 3, 1}, {2, 2, 1, 4}}}) {  // Every window is in the padding.
    SCOPED_TRACE(DescribeConvolution(p));
    for (const bool adds : {false, true}) Verify(ConvolutionTrial(p, dtype(), adds));
  }
}

// Libraries select their kernels by every one of these sizes.
TEST_P(ConvolutionTest, TakesRandomGeometries) {
  std::mt19937 random(1);
  const auto pick = [&](std::vector<int64_t> values) { return values[random() % values.size()]; };
  const auto axis = [&] {
    ConvolutionAxis a{0, pick({1, 2, 3, 5}), pick({1, 1, 2, 3}), pick({0, 1, 2, 5}),
                      pick({1, 1, 2})};
    a.input = std::max<int64_t>(1, a.span() - 2 * a.padding) + pick({0, 1, 4, 9});
    return a;
  };
  for (int i = 0; i < (device().kind() == DeviceKind::kCpu ? 40 : 6); ++i) {
    const int64_t groups = pick({1, 1, 2, 16});
    const auto channels = [&] {
      return groups * (groups == 16 ? pick({1, 1, 2}) : pick({1, 3, 16, 20}));
    };
    const ConvolutionProblem p{
        pick({1, 3}), channels(), channels(), groups, i % 4 == 0 ? ConvolutionAxis{} : axis(),
        axis()};
    SCOPED_TRACE(DescribeConvolution(p));
    Verify(ConvolutionTrial(p, dtype(), i % 2 == 0));
  }
}

TEST_P(ConvolutionTest, TheCpuTakesALargeBatchInUnequalRounds) {
  if (device().kind() != DeviceKind::kCpu) GTEST_SKIP() << "for the CPU";
  const ConvolutionProblem p{5, 1, 1, 1, {}, {60'000, 2, 50}};
  const auto bytes = [&](int64_t batch) {
    ConvolutionProblem other = p;
    other.batch = batch;
    return cpu::ConvolutionWorkspaceBytes({other}, 1);
  };
  ASSERT_EQ(bytes(5), bytes(3));
  for (const bool adds : {false, true}) Verify(ConvolutionTrial(p, dtype(), adds));
}

struct SerialRunner {
  template <typename Body>
  void ForEach(int64_t count, const Body& body) const {
    for (int64_t i = 0; i < count; ++i) body(i);
  }

  void Multiply(const kernels::GroupGemm<float>& gemm) const {
    for (int64_t at = 0; at < gemm.groups * gemm.m * gemm.n; ++at) {
      const auto element = [&](const auto& of, int64_t row, int64_t column) -> float& {
        if (of.transposed) std::swap(row, column);
        return of.data[at / (gemm.m * gemm.n) * of.group_stride + row * of.stride + column];
      };
      const int64_t i = at / gemm.n % gemm.m;
      const int64_t j = at % gemm.n;
      float& sum = element(gemm.c, i, j);
      if (!gemm.accumulate) sum = 0;
      for (int64_t k = 0; k < gemm.k; ++k) sum += element(gemm.a, i, k) * element(gemm.b, k, j);
    }
  }
};

TEST(Im2colTest, RoundsOfSamplesGroupsOrChannelsGiveTheWholeResult) {
  const ConvolutionProblem p{3, 9, 6, 3, {4, 2, 1, 1}, {5, 3, 2, 1}};
  const ExactConvolution exact(p, kFloat32);
  // The channels that fit, and then the samples, groups and channels of a round.
  for (const Shape& round : {Shape{18, 2, 3, 3}, {7, 1, 2, 3}, {2, 1, 1, 2}, {0, 1, 1, 1}}) {
    const kernels::Im2colPlan plan(p, round[0] * p.taps() * p.output_area());
    EXPECT_EQ((Shape{round[0], plan.samples, plan.groups, plan.channels}), round);
    for (const auto& [pass, written, expected] :
         {std::tuple(ConvolutionPass::kInputGradient, 0, exact.x_gradient),
          {ConvolutionPass::kWeightGradient, 1, exact.weight_gradient},
          {ConvolutionPass::kForward, 2, exact.y}}) {
      std::vector<std::vector<float>> operands;
      for (const Array* array : {&exact.x, &exact.weight, &exact.y_gradient}) {
        operands.emplace_back(array->values.begin(), array->values.end());
      }
      std::vector<float> workspace(plan.bytes / sizeof(float), NAN);
      const kernels::ConvolutionCall call{
          .graph = {p, pass},
          .at = {operands[0].data(), operands[1].data(), operands[2].data()},
          .workspace = workspace.data()};
      kernels::Im2col<float, float, SerialRunner>(call, plan, {}).Run();
      EXPECT_TRUE(
          AllClose(operands[written], std::vector<float>(expected.begin(), expected.end()), 1e-6))
          << round.ToString() << ", operand " << written;
    }
  }
}

struct TryOneDnn {
  InOut x, weight, y, scratch;
  kernels::ConvolutionGraph graph;
  bool* ran;
  TESSERA_CPU_KERNEL(TryOneDnn, x, weight, y, scratch);
};

void TryOneDnn::RunOnCpu(const KernelContext& /*context*/) const {
  *ran = cpu::TryOneDnnConvolution({.graph = graph,
                                    .at = {x.data(), weight.data(), y.data()},
                                    .workspace = scratch.data(),
                                    .workspace_bytes = scratch.bytes()});
}

// Otherwise the slower im2col would take over unnoticed.
TEST(OneDnnConvolutionTest, CommonLayersFitThePlannedWorkspace) {
#ifndef __x86_64__
  GTEST_SKIP() << "oneDNN may have no tuned convolution here";
#endif
  for (const ConvolutionProblem& p :
       std::vector<ConvolutionProblem>{{2, 64, 128, 1, {28, 3, 1, 1}, {28, 3, 1, 1}},
                                       {1, 3, 64, 1, {112, 7, 2, 3}, {112, 7, 2, 3}},
                                       {2, 96, 96, 96, {14, 7, 1, 3}, {14, 7, 1, 3}},
                                       {2, 80, 256, 1, {}, {500, 3, 1, 1}}}) {
    for (const DType dtype : {kFloat32, kBFloat16}) {
      for (const auto pass : {ConvolutionPass::kForward, ConvolutionPass::kInputGradient,
                              ConvolutionPass::kWeightGradient}) {
        const kernels::ConvolutionGraph graph{p, pass, dtype};
        const auto device = Device::Cpu();
        const auto zeros = [&](int64_t floats) {
          return Tensor::Full(*device, {floats}, kFloat32, 0);
        };
        bool ran = false;
        const int64_t bytes = cpu::ConvolutionWorkspaceBytes(graph, device->traits().threads);
        Launch(TryOneDnn{zeros(p.x_elements()), zeros(p.weight_elements()), zeros(p.y_elements()),
                         zeros(bytes / 4), graph, &ran});
        device->compute().Synchronize("the test reads the answer");
        EXPECT_TRUE(ran) << DescribeConvolution(p) << NameOf(dtype) << static_cast<int>(pass);
      }
    }
  }
}

}  // namespace
}  // namespace tessera::testing
