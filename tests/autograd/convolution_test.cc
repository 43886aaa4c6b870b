#include "tessera/autograd/layers/convolution.h"

#include "gmock/gmock.h"
#include "tessera/autograd/gradient_check.h"
#include "tessera/autograd/loss.h"
#include "tessera/autograd/ops/activation.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/reduce.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/support/test_device.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class ConvolutionOp : public DeviceTest {
 protected:
  Tensor Random(const Shape& shape, DType dtype = kFloat32) {
    return RandomTensor(device(), shape, ++seed_, dtype);
  }
  Tensor Of(const std::vector<float>& values, const Shape& shape) {
    return FromFloats(device(), values, shape);
  }

 private:
  uint64_t seed_ = 0;
};

TEST_F(ConvolutionOp, IsACrossCorrelationWithZerosAroundTheInput) {
  const Variable y = ops::Conv1d(Of({1, 2, 3, 4, 5}, {1, 1, 5}), Of({1, 10}, {1, 1, 2}),
                                 Of({100}, {1}), {.stride = 2, .padding = 1, .dilation = 2});
  EXPECT_EQ(y.shape(), (Shape{1, 1, 3}));
  EXPECT_THAT(ToFloats(y.tensor()), ElementsAre(120, 142, 104));
}

TEST_F(ConvolutionOp, PairsAreHeightThenWidthAndTheBatchIsOptional) {
  const Variable y = ops::Conv2d(Of({1, 2, 3, 4, 5, 6}, {1, 2, 3}), Of({1, 10}, {1, 1, 2, 1}), {},
                                 {.stride = {1, 2}, .padding = {1, 0}});
  EXPECT_EQ(y.shape(), (Shape{1, 3, 2}));
  EXPECT_THAT(ToFloats(y.tensor()), ElementsAre(10, 30, 41, 63, 4, 6));
}

TEST_F(ConvolutionOp, GradientsMatchFiniteDifferences) {
  EXPECT_EQ(CheckGradients(
                [](const auto& in) {
                  return ops::Conv1d(in[0], in[1], in[2], {.stride = 2, .padding = 2, .groups = 2});
                },
                {Random({2, 4, 5}), Random({6, 2, 3}), Random({6})}),
            absl::OkStatus());
  // One weight serves twice, and the second input is recomputed instead of saved.
  EXPECT_EQ(CheckGradients(
                [](const auto& in) {
                  const ops::Conv2dOptions options{.padding = {1, 0}, .dilation = {2, 1}};
                  const Variable hidden = ops::Gelu(ops::Conv2d(in[0], in[1], in[2], options));
                  return ops::Conv2d(hidden, in[1], in[2], options);
                },
                {Random({2, 3, 4}), Random({2, 2, 2, 2}), Random({2})}),
            absl::OkStatus());
}

TEST_F(ConvolutionOp, ComputesInTheWeightsDtypeAndDoesNotRoundItsGradient) {
  for (const int64_t groups : {1, 2}) {
    const Variable x = Variable::Leaf(Tensor::Full(device(), {1, 2, 257}, kFloat32, 1));
    const Variable weight =
        Variable::Leaf(Tensor::Full(device(), {2, 2 / groups, 1}, kBFloat16, 1));
    const Variable bias = Variable::Leaf(Random({2}));
    const Variable y = ops::Conv1d(x, weight, bias, {.groups = groups});
    EXPECT_EQ(y.dtype(), kBFloat16);
    Loss{ops::Sum(y)}.Backward();
    EXPECT_THAT(ToFloats(weight.gradient()), Each(257));  // bf16 has 256 and 258.
    EXPECT_THAT(ToFloats(bias.gradient()), Each(257));
    EXPECT_THAT(ToFloats(x.gradient()), Each(2 / groups));
  }
}

TEST_F(ConvolutionOp, CountsTheFlopsOfOnlyTheGradientsThatAreNeeded) {
  const auto passes = [&](bool of_x, bool of_weight) {
    const auto make = [&](const Shape& shape, bool leaf) {
      return leaf ? Variable::Leaf(Random(shape)) : Variable(Random(shape));
    };
    device().work() = {};
    Loss{ops::Sum(ops::Conv2d(make({2, 4, 5, 5}, of_x), make({6, 2, 3, 3}, of_weight), {},
                              {.groups = 2}))}
        .Backward();
    return device().work().flops / (2.0 * (2 * 6 * 3 * 3) * (2 * 3 * 3));
  };
  EXPECT_EQ(passes(true, true), 3);
  EXPECT_EQ(passes(true, false), 2);
  EXPECT_EQ(passes(false, true), 2);
}

TEST_F(ConvolutionOp, AnEmptyBatchGivesZeroGradients) {
  const Variable weight = Variable::Leaf(Random({2, 1, 3}));
  const Variable bias = Variable::Leaf(Random({2}));
  const Variable y = ops::Conv1d(Variable::Leaf(Random({0, 1, 4})), weight, bias);
  EXPECT_EQ(y.shape(), (Shape{0, 2, 2}));
  Loss{ops::Sum(y)}.Backward();
  EXPECT_THAT(ToFloats(weight.gradient()), ElementsAre(0, 0, 0, 0, 0, 0));
  EXPECT_THAT(ToFloats(bias.gradient()), ElementsAre(0, 0));
}

TEST_F(ConvolutionOp, MisuseIsNamed) {
  const Tensor x = Random({2, 4, 5, 5});
  const Tensor weight = Random({6, 4, 3, 3});
  const auto error = [&](const Variable& a, const Variable& b, const ops::Conv2dOptions& options) {
    return ErrorOf([&] { ops::Conv2d(a, b, {}, options); });
  };
  EXPECT_THAT(error({}, weight, {}), HasSubstr("undefined tensor as `x`"));
  EXPECT_THAT(error(x, {}, {}), HasSubstr("undefined tensor as `weight`"));
  EXPECT_THAT(error(ops::Cast(x, kInt32), weight, {}), HasSubstr("takes fp32 or bf16"));
  EXPECT_THAT(error(Random({5, 5}), weight, {}), HasSubstr("[batch, inputs, height, width]"));
  EXPECT_THAT(error(x, weight, {.groups = 2}), HasSubstr("needs 8 input channels"));
  EXPECT_THAT(error(x, weight, {.groups = 4}), HasSubstr("cannot divide the 6 outputs"));
  EXPECT_THAT(error(x, weight, {.groups = 0}), HasSubstr("into 0 groups"));
  EXPECT_THAT(error(x, weight, {.stride = {0, 1}}), HasSubstr("a stride from 1"));
  EXPECT_THAT(error(x, weight, {.padding = -1}), HasSubstr("a padding from 0"));
  EXPECT_THAT(error(x, weight, {.dilation = {1, 3}}), HasSubstr("it spans 7, and the input has 5"));
  EXPECT_THAT(ErrorOf([&] { ops::Conv1d(x, weight); }), HasSubstr("inputs / groups, kernel]"));
  EXPECT_THAT(ErrorOf([&] { ops::Conv2d(x, weight, Random({4})); }), HasSubstr("cannot combine"));
  EXPECT_THAT(ErrorOf([] { convolution::Conv1d({nullptr, "mixer"}, {4, 6, 3, 1, 0, 1, 4}); }),
              AllOf(HasSubstr("mixer"), HasSubstr("6 outputs into 4 groups")));
  EXPECT_THAT(ErrorOf([] { convolution::Conv2d({}, {.inputs = 4, .outputs = 6}); }),
              HasSubstr("needs positive inputs, outputs and kernel"));
}

TEST_F(ConvolutionOp, LayersHavePyTorchsParametersAndInitialRange) {
  const convolution::Conv2d layer({nullptr, "stem"},
                                  {.inputs = 16, .outputs = 200, .kernel = {2, 4}, .groups = 2});
  EXPECT_EQ(layer.weight().name(), "stem.weight");
  EXPECT_EQ(layer.weight().shape(), (Shape{200, 8, 2, 4}));
  EXPECT_EQ(layer.bias().name(), "stem.bias");
  for (const Parameter& parameter : layer.Parameters()) {
    const Tensor values = Tensor::Empty(device(), parameter.shape(), kFloat32);
    ASSERT_EQ(parameter.init().Fill(values, 0, 1, parameter.name()), absl::OkStatus());
    const auto [least, most] = std::ranges::minmax(ToFloats(values));
    EXPECT_THAT((std::vector{-least, most}),
                Each(AllOf(::testing::Gt(0.11), ::testing::Le(0.125))));
  }

  convolution::Conv1d mixer({},
                            {.inputs = 1, .outputs = 1, .kernel = 2, .stride = 2, .bias = false});
  EXPECT_EQ(mixer.Parameters().size(), 1);
  internal::Bind(mixer.weight(), Variable::Leaf(Of({1, 10}, {1, 1, 2})));
  EXPECT_THAT(ToFloats(mixer(Of({1, 2, 3, 4}, {1, 1, 4})).tensor()), ElementsAre(21, 43));
}

}  // namespace
}  // namespace tessera::testing
