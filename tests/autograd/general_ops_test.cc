// The ops for any shape. Expected values are written out by hand, and gradients are checked by
// differences.
#include <cmath>
#include <sstream>

#include "gmock/gmock.h"
#include "tessera/tests/autograd/general_ops.h"

namespace tessera::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

TEST_F(GeneralOps, ArithmeticBroadcastsBothWays) {
  const Variable column = Of({2, 1}, {10, 20});
  const Variable row = Of({3}, {1, 2, 4});
  EXPECT_TRUE(Is(column + row, "fp32[2, 3]", {11, 12, 14, 21, 22, 24}));
  EXPECT_TRUE(Is(row - column, "fp32[2, 3]", {-9, -8, -6, -19, -18, -16}));
  EXPECT_TRUE(Is(column * row, "fp32[2, 3]", {10, 20, 40, 20, 40, 80}));
  EXPECT_TRUE(Is(column / row, "fp32[2, 3]", {10, 5, 2.5, 20, 10, 5}));
  EXPECT_TRUE(Is(ops::Maximum(row * 6, column), "fp32[2, 3]", {10, 12, 24, 20, 20, 24}));
  EXPECT_TRUE(Is(ops::Minimum(row * 6, column), "fp32[2, 3]", {6, 10, 10, 6, 12, 20}));
  EXPECT_TRUE(Is(1 - 8 / row + row / 2, "fp32[3]", {-6.5, -2, 1}));
  EXPECT_TRUE(Is(ops::Clamp(ops::Pow(-row, 3), -20, -2), "fp32[3]", {-2, -8, -20}));
  EXPECT_TRUE(Is(Counting({0, 1}) + row, "fp32[0, 3]", {}));
}

TEST_F(GeneralOps, ArithmeticHasGradients) {
  using Binary = Variable (*)(const Variable&, const Variable&);
  for (const Binary op :
       std::vector<Binary>{ops::Add, ops::Sub, ops::Mul, ops::Maximum, ops::Minimum}) {
    EXPECT_EQ(Check({{2, 1, 3}, {2, 1}}, [&](Given in) { return op(in[0], in[1]); }), kRight);
    EXPECT_EQ(Check({{}, {3}}, [&](Given in) { return op(in[0], in[1]); }), kRight);
  }
  EXPECT_EQ(Check({{3}, {2, 1}}, [](Given in) { return in[0] / (in[1] + 2) / 3; }), kRight);
  EXPECT_EQ(Check({{6}}, [](Given in) { return ops::Pow(ops::Clamp(in[0], -0.5, 0.5), 3); }),
            kRight);
}

TEST_F(GeneralOps, DTypesArePromotedAndIntegersStayExact) {
  const Variable large = Counting({2}, kInt32) + 100'000'001;
  EXPECT_THAT(ToIntegers((large * 2).tensor()), ::testing::ElementsAre(200'000'002, 200'000'004));
  EXPECT_TRUE(Is(ops::Eq(large, 100'000'002), "uint8[2]", {0, 1}));
  EXPECT_TRUE(Is(Counting({2}, kInt32) / Of({}, {2}, kInt32), "fp32[2]", {0, 0.5}));
  EXPECT_TRUE(Is(Counting({2}, kInt32) * Of({1}, {3}, kBFloat16), "bf16[2]", {0, 3}));
  EXPECT_TRUE(Is(Counting({2}, kBFloat16) - Of({1}, {3}), "fp32[2]", {-3, -2}));
  EXPECT_TRUE(Is(Of({2}, {-1.7, 2.9}, kInt64), "int64[2]", {-1, 2}));
}

TEST_F(GeneralOps, ANumbersTypeDecidesAndNotItsValue) {
  const Variable mask = Counting({2}, kUInt8);
  EXPECT_TRUE(Is(1 - mask, "int32[2]", {1, 0}));
  EXPECT_TRUE(Is((1 - mask) * -1e30, "fp32[2]", {-1e30, 0}));
  EXPECT_TRUE(Is(mask * 2.0, "fp32[2]", {0, 2}));
  EXPECT_TRUE(Is(ops::Where(mask, mask, -1e30), "fp32[2]", {-1e30, 1}));
  EXPECT_TRUE(Is(ops::Clamp(mask, -1e30, 0), "fp32[2]", {0, 0}));
  EXPECT_TRUE(Is(mask * (int64_t{1} << 40), "int64[2]", {0, 0x1p40}));
}

TEST_F(GeneralOps, IntegersAndScalarsGoWhereTheyDoInPyTorch) {
  const Variable distance = Counting({3}, kInt64) - 1;
  EXPECT_TRUE(Is(ops::Abs(distance), "int64[3]", {1, 0, 1}));
  EXPECT_TRUE(Is(ops::Sqrt(ops::Relu(distance) * 4), "fp32[3]", {0, 0, 2}));
  EXPECT_TRUE(Is(ops::Narrow(distance, 0, -2, 2), "int64[2]", {0, 1}));
  EXPECT_TRUE(Is(Of({}, {3}) * Counting({2}, kBFloat16) + Of({}, {1}), "bf16[2]", {1, 4}));
  EXPECT_TRUE(
      Is(ops::Embedding(ops::Abs(distance).tensor(), Of({2, 1}, {7, 8})), "fp32[3, 1]", {8, 7, 8}));
  const Loss loss = ops::CrossEntropy(Counting({3, 2}) * 0, distance.tensor());
  EXPECT_TRUE(Is(loss.sum, "fp32[]", {2 * M_LN2}));
  EXPECT_THAT(ErrorOf([&] { ops::Embedding(Of({1}, {0}).tensor(), Counting({1, 1})); }),
              HasSubstr("indices of an integer dtype, not fp32[1]"));
}

TEST_F(GeneralOps, IntegersBeyondADoubleStayExact) {
  constexpr int64_t kLarge = (int64_t{1} << 62) + 1;
  const auto holds = [](const Variable& x, const std::vector<int64_t>& values) {
    EXPECT_EQ(ToIntegers(x.tensor()), values);
  };
  const Variable x = Counting({2}, kInt64) + kLarge;
  const Variable swap = 1 - Counting({2}, kInt32);
  holds(ops::Cat({x - 1, -ops::Slice(x, 0, 1, 2)}, 0), {kLarge - 1, kLarge, -kLarge - 1});
  holds(x * 4, {4, 8});
  holds(ops::Pow(swap + Of({}, {2}, kInt64), 39), {4'052'555'153'018'976'267, int64_t{1} << 39});
  holds(ops::Eq(x, kLarge), {1, 0});
  holds(ops::Where(Counting({2}), x, kLarge + 2), {kLarge + 2, kLarge + 1});
  holds(ops::Gather(x, 0, swap), {kLarge + 1, kLarge});
  holds(ops::ScatterAdd(x, 0, swap, swap), {kLarge, kLarge + 2});
  holds(ops::Max(x, 0), {kLarge + 1});
}

TEST_F(GeneralOps, AnInfiniteGradientStopsAtTheSideThatWasNotChosen) {
  const Variable zero = Of({}, {0});
  for (const Differentiable& positive :
       std::vector<Differentiable>{[](Given in) { return ops::Relu(in[0]); },
                                   [](Given in) { return ops::Clamp(in[0], 0, 9); },
                                   [&](Given in) { return ops::Maximum(in[0], zero); },
                                   [&](Given in) { return -ops::Minimum(zero, -in[0]); }}) {
    const Variable x = Variable::Leaf(Of({2}, {-1, 4}).tensor());
    Loss{ops::Sum(ops::Sqrt(positive({x})))}.Backward();
    EXPECT_TRUE(Is(x.gradient(), "fp32[2]", {0, 0.25}));
  }
}

TEST_F(GeneralOps, UnaryFunctions) {
  struct Case {
    Variable (*op)(const Variable&);
    double (*expected)(double);
    double shift = 0;
  };
  const std::vector<Case> cases = {{ops::Abs, std::fabs},
                                   {ops::Exp, std::exp},
                                   {ops::Log, std::log, 2},
                                   {ops::Sqrt, std::sqrt, 2},
                                   {ops::Sin, std::sin, 3},
                                   {ops::Cos, std::cos, 3},
                                   {ops::Tanh, std::tanh},
                                   {ops::Erf, std::erf},
                                   {ops::Rsqrt, [](double x) { return 1 / std::sqrt(x); }, 2},
                                   {ops::Sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }},
                                   {ops::Silu, [](double x) { return x / (1 + std::exp(-x)); }},
                                   {ops::Relu, [](double x) { return std::max(x, 0.0); }}};
  for (const Case& each : cases) {
    const Variable x = Variable(RandomTensor(device(), {300}, 1)) + each.shift;
    Values expected = Read(x);
    for (float& value : expected) value = static_cast<float>(each.expected(value));
    EXPECT_TRUE(Is(each.op(x), "fp32[300]", expected));
    EXPECT_EQ(Check({{5}}, [&](Given in) { return each.op(in[0] + each.shift); }), kRight);
  }
}

TEST_F(GeneralOps, SoftplusIsLinearAboveItsThreshold) {
  const Values inputs = {-30, -1, 0, 0.5, 0.75, 19, 21, 500};
  for (const auto& [beta, threshold] : {std::pair{1.0F, 20.0F}, {2, 1}, {-1, 20}, {1, INFINITY}}) {
    const Variable x = Variable::Leaf(Of({8}, inputs).tensor());
    const Variable y = ops::Softplus(x, beta, threshold);
    Loss{ops::Sum(y)}.Backward();
    const Values values = Read(y);
    const Values slopes = Read(x.gradient());
    for (size_t i = 0; i < inputs.size(); ++i) {
      const double scaled = beta * inputs[i];
      const double value = scaled > threshold ? inputs[i] : std::log1p(std::exp(scaled)) / beta;
      const double slope = scaled > threshold ? 1 : 1 / (1 + std::exp(-scaled));
      EXPECT_NEAR(values[i], value, 1e-6 * std::abs(value) + 1e-38) << beta << " " << i;
      EXPECT_NEAR(slopes[i], slope, 1e-6 * slope + 1e-38) << beta << " " << i;
    }
  }
  EXPECT_TRUE(Is(ops::Softplus(Of({3}, {NAN, INFINITY, -INFINITY}, kBFloat16)), "bf16[3]",
                 {NAN, INFINITY, 0}));
  EXPECT_TRUE(Is(ops::Softplus(Counting({1}, kInt32)), "fp32[1]", {M_LN2}));
  EXPECT_EQ(Check({{5}}, [](Given in) { return ops::Softplus(in[0], 3); }), kRight);
}

TEST_F(GeneralOps, ComparisonsAndWhere) {
  const Variable x = Of({3}, {0.1, 2, NAN});
  EXPECT_TRUE(Is(ops::Eq(x, 0.1), "uint8[3]", {1, 0, 0}));
  EXPECT_TRUE(Is(ops::Ne(x, x), "uint8[3]", {0, 0, 1}));
  EXPECT_TRUE(Is(ops::Lt(x, 2), "uint8[3]", {1, 0, 0}));
  EXPECT_TRUE(Is(ops::Ge(x, 2), "uint8[3]", {0, 1, 0}));
  EXPECT_TRUE(
      Is(ops::LogicalOr(ops::Gt(x, 1), ops::LogicalNot(ops::Le(x, 5))), "uint8[3]", {0, 1, 1}));
  EXPECT_TRUE(
      Is(ops::Where(ops::Eq(x, x), x, Of({2, 1}, {7, 8})), "fp32[2, 3]", {0.1, 2, 7, 0.1, 2, 8}));
  EXPECT_TRUE(Is(ops::Where(ops::Gt(x, 1), 5, -1), "fp32[3]", {-1, 5, -1}));
  EXPECT_EQ(
      Check({{2, 3}, {3}}, [](Given in) { return ops::Where(ops::Gt(in[0], 0), in[0], in[1]); }),
      kRight);
}

TEST_F(GeneralOps, Rearranging) {
  const Variable x = Counting({2, 3});
  EXPECT_TRUE(Is(ops::Transpose(x, 0, -1), "fp32[3, 2]", {0, 3, 1, 4, 2, 5}));
  EXPECT_TRUE(Is(ops::Permute(Counting({2, 2, 2}, kInt32), {1, 2, 0}), "int32[2, 2, 2]",
                 {0, 4, 1, 5, 2, 6, 3, 7}));
  EXPECT_TRUE(Is(ops::Narrow(x, 1, 1, 2), "fp32[2, 2]", {1, 2, 4, 5}));
  EXPECT_TRUE(Is(ops::Slice(x, -1, -3, 99, 2), "fp32[2, 2]", {0, 2, 3, 5}));
  EXPECT_TRUE(Is(ops::Slice(x, 0, 2, 1), "fp32[0, 3]", {}));
  EXPECT_TRUE(Is(ops::Cat({x, Counting({2, 0}), Of({2, 1}, {8, 9}, kBFloat16)}, 1), "fp32[2, 4]",
                 {0, 1, 2, 8, 3, 4, 5, 9}));
  EXPECT_TRUE(
      Is(ops::Expand(ops::Unsqueeze(Counting({2}), -1), {2, 2}), "fp32[2, 2]", {0, 0, 1, 1}));
  EXPECT_TRUE(Is(ops::Reshape(x, {-1, 2}), "fp32[3, 2]", {0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(Check({{2, 3, 4}, {4, 1, 1}},
                  [](Given in) {
                    const Variable turned = ops::Slice(ops::Permute(in[0], {2, 0, 1}), 2, 0, 3, 2);
                    return ops::Cat(
                        {turned, ops::Expand(in[1], {4, 3, 2}), ops::Narrow(turned, 1, 1, 1)}, 1);
                  }),
            kRight);
}

TEST_F(GeneralOps, ExpandKeepsAnExtentThatIsGivenAsMinusOne) {
  const Variable x = Counting({2, 1});
  EXPECT_TRUE(Is(ops::Expand(x, {2, -1, 2}), "fp32[2, 2, 2]", {0, 0, 1, 1, 0, 0, 1, 1}));
  EXPECT_TRUE(Is(ops::Expand(x, {-1, -1}), "fp32[2, 1]", {0, 1}));
  EXPECT_TRUE(Is(ops::Expand(Counting({}), {}), "fp32[]", {0}));
  EXPECT_THAT(ErrorOf([&] { ops::Expand(x, {-1, 2, 2}); }), HasSubstr("fp32[2, 1] to [-1, 2, 2]"));
  EXPECT_THAT(ErrorOf([&] { ops::Expand(x, {-2, 2}); }), HasSubstr("fp32[2, 1] to [-2, 2]"));
}

TEST_F(GeneralOps, Matmul) {
  const Variable batch = Counting({2, 2, 2});
  EXPECT_TRUE(Is(ops::Matmul(batch, batch), "fp32[2, 2, 2]", {2, 3, 6, 11, 46, 55, 66, 79}));
  EXPECT_TRUE(Is(ops::Matmul(Counting({2, 1, 2}, kBFloat16), Counting({1, 2, 3}, kBFloat16)),
                 "bf16[2, 1, 3]", {3, 4, 5, 9, 14, 19}));
  EXPECT_TRUE(Is(ops::Matmul(batch, Of({2}, {1, 10})), "fp32[2, 2]", {10, 32, 54, 76}));
  EXPECT_TRUE(Is(ops::Matmul(Of({2}, {1, 10}), batch), "fp32[2, 2]", {20, 31, 64, 75}));
  EXPECT_TRUE(Is(ops::Matmul(Counting({3}), Counting({3})), "fp32[]", {5}));
  EXPECT_TRUE(Is(ops::Matmul(Counting({2, 1, 0}), Counting({2, 0, 1})), "fp32[2, 1, 1]", {0, 0}));
  EXPECT_EQ(Check({{2, 1, 2, 3}, {3, 3, 4}}, [](Given in) { return ops::Matmul(in[0], in[1]); }),
            kRight);
}

TEST_F(GeneralOps, Indexing) {
  const Variable x = Of({2, 3}, {5, 9, 5, 1, 2, 3});
  const Variable indices = Of({2, 2}, {1, 1, 2, 7}, kInt32);
  EXPECT_TRUE(Is(ops::Gather(x, 1, indices), "fp32[2, 2]", {9, 9, 3, NAN}));
  EXPECT_TRUE(Is(ops::Gather(x, 0, Of({1, 3}, {1, 0, 1}, kInt64)), "fp32[1, 3]", {1, 9, 3}));
  EXPECT_TRUE(
      Is(ops::ScatterAdd(x, 1, indices, Counting({2, 2}) + 1), "fp32[2, 3]", {5, 12, 5, 1, 2, 6}));
  EXPECT_TRUE(Is(ops::TopK(x, 3).indices, "int32[2, 3]", {1, 0, 2, 2, 1, 0}));
  EXPECT_TRUE(Is(ops::TopK(Of({4}, {1, NAN, INFINITY, -INFINITY}), 4).values, "fp32[4]",
                 {NAN, INFINITY, 1, -INFINITY}));
  EXPECT_EQ(
      Check({{2, 3}, {2, 2}}, [&](Given in) { return ops::ScatterAdd(in[0], 1, indices, in[1]); }),
      kRight);
  EXPECT_EQ(Check({{2, 8}}, [&](Given in) { return ops::Gather(in[0], 1, indices); }), kRight);
  EXPECT_EQ(Check({{4, 2}}, [](Given in) { return ops::TopK(in[0], 2, 0).values; }), kRight);
}

TEST_F(GeneralOps, Reductions) {
  const Variable x = Counting({2, 3, 2});
  EXPECT_TRUE(Is(ops::Sum(x, 1), "fp32[2, 2]", {6, 9, 24, 27}));
  EXPECT_TRUE(Is(ops::Mean(x, -1, true), "fp32[2, 3, 1]", {0.5, 2.5, 4.5, 6.5, 8.5, 10.5}));
  EXPECT_TRUE(Is(ops::Mean(x), "fp32[]", {5.5}));
  EXPECT_TRUE(Is(ops::Max(x, 1), "fp32[2, 2]", {4, 5, 10, 11}));
  EXPECT_TRUE(Is(ops::Min(x, 1), "fp32[2, 2]", {0, 1, 6, 7}));
  EXPECT_TRUE(Is(ops::Argmax(Of({3}, {1, 4, 4}), 0), "int32[]", {1}));
  const Variable scores = Of({2, 2}, {1000, 1000, 0, -INFINITY});
  EXPECT_TRUE(Is(ops::Softmax(scores), "fp32[2, 2]", {0.5, 0.5, 1, 0}));
  EXPECT_TRUE(Is(ops::LogSoftmax(scores), "fp32[2, 2]", {-M_LN2, -M_LN2, 0, -INFINITY}));
  for (const int d : {0, 1}) {
    EXPECT_EQ(Check({{3, 2}}, [&](Given in) { return ops::Mean(in[0], d) + ops::Max(in[0], d); }),
              kRight);
    EXPECT_EQ(Check({{3, 2}}, [&](Given in) { return ops::Softmax(in[0], d); }), kRight);
    EXPECT_EQ(Check({{3, 2}}, [&](Given in) { return ops::LogSoftmax(in[0], d); }), kRight);
  }
}

TEST_F(GeneralOps, AttentionIsFullCausalOrMasked) {
  const Variable x = RandomTensor(device(), {2, 5, 4}, 1);
  const Values causal = Read(ops::CausalAttention(x, x, x, {.head_dim = 4}));
  const Variable lower = ops::Ge(Counting({5, 1}), Counting({5}));
  for (const ops::DotProductOptions& options : {ops::DotProductOptions{.causal = true},
                                                {.mask = lower},
                                                {.mask = ops::Where(lower, 0, -HUGE_VAL)}}) {
    EXPECT_TRUE(Is(ops::ScaledDotProductAttention(x, x, x, options), "fp32[2, 5, 4]", causal));
  }
  const Variable values = Of({2, 1}, {2, 4});
  EXPECT_TRUE(Is(ops::ScaledDotProductAttention(values * 0, values, values), "fp32[2, 1]", {3, 3}));
  EXPECT_TRUE(
      Is(ops::ScaledDotProductAttention(values * 0, values, values, {Counting({2, 1}, kUInt8)}),
         "fp32[2, 1]", {0, 3}));
  EXPECT_EQ(Check({{2, 2, 2}, {3, 2}, {3, 1}, {2, 3}},
                  [](Given in) {
                    return ops::ScaledDotProductAttention(in[0], in[1], in[2], {.mask = in[3]});
                  }),
            kRight);
}

TEST_F(GeneralOps, Losses) {
  const Loss squared = ops::MseLoss(Counting({2, 2}), Counting({2, 2}) * 2);
  EXPECT_TRUE(Is(squared.sum / squared.weight, "fp32[]", {3.5}));
  const Tensor targets = Of({3}, {1, -100, 0}, kInt32).tensor();
  const Loss entropy = ops::CrossEntropy(Of({3, 2}, {0, 0, 9, 1, 5, 5}), targets);
  EXPECT_TRUE(Is(entropy.sum, "fp32[]", {2 * M_LN2}));
  EXPECT_TRUE(Is(entropy.weight, "fp32[]", {2}));
  EXPECT_EQ(Check({{3, 5}}, [&](Given in) { return ops::CrossEntropy(in[0], targets).sum; }),
            kRight);
  EXPECT_EQ(Check({{3}, {3}}, [](Given in) { return ops::MseLoss(in[0], in[1]).sum; }), kRight);
}

TEST_F(GeneralOps, RandomTensorsAreKeyedBySample) {
  const auto draw = [&](int64_t first, int64_t samples) {
    const RandomScope random({.first_sample = first});
    return ops::Cat({ops::RandN(device(), {samples, 2000}), ops::Rand(device(), {samples, 2000})},
                    1);
  };
  const Variable whole = draw(0, 3);
  EXPECT_EQ(Read(draw(2, 1)), Read(ops::Narrow(whole, 0, 2, 1)));
  EXPECT_NEAR(Read(ops::Mean(ops::Pow(ops::Narrow(whole, 1, 0, 2000), 2)))[0], 1, 0.06);
  EXPECT_NEAR(Read(ops::Mean(ops::Narrow(whole, 1, 2000, 2000)))[0], 0.5, 0.02);
}

TEST_F(GeneralOps, ErrorsShowTheOpAndBothShapes) {
  const Variable x = Counting({2, 3});
  const Variable y = Counting({4, 2});
  for (const auto& [name, call] : std::map<std::string, std::function<void()>>{
           {"Sub", [&] { x - y; }},
           {"Where", [&] { ops::Where(x, 0, y); }},
           {"Matmul", [&] { ops::Matmul(x, y); }},
           {"Cat", [&] { ops::Cat({x, y}, 0); }},
           {"Gather", [&] { ops::Gather(x, 0, ops::Cast(y, kInt32)); }},
           {"MseLoss", [&] { ops::MseLoss(x, y); }}}) {
    EXPECT_THAT(ErrorOf(call), AllOf(HasSubstr(name), HasSubstr("[2, 3]"), HasSubstr("[4, 2]")));
  }
  EXPECT_THAT(ErrorOf([&] { ops::Sum(x, 2); }), HasSubstr("Sum finds no dimension 2 in [2, 3]"));
}

TEST_F(GeneralOps, TensorsPrint) {
  std::ostringstream out;
  out << Counting({2, 10}) / 2 << "\n" << Counting({2}, kUInt8);
  EXPECT_EQ(out.str(),
            "fp32[2, 10]\n[[0, 0.5, 1, ..., 3.5, 4, 4.5],\n [5, 5.5, 6, ..., 8.5, 9, "
            "9.5]]\nuint8[2] [0, 1]");
}

TEST_F(GeneralOps, ALeakCheckNamesWhatSurvived) {
  const Variable before = Counting({4});
  const LeakCheck leaks(device());
  Variable kept;
  {
    const NameScope scope(MakeName("my cache"));
    kept = ops::Exp(before * 2);
  }
  EXPECT_EQ(leaks.Survivors(), "256 B: activations of my cache\n");
  kept = {};
  EXPECT_EQ(leaks.Survivors(), "");
}

}  // namespace
}  // namespace tessera::testing
