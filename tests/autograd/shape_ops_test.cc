// Joining, cutting and padding.
#include <cmath>

#include "gmock/gmock.h"
#include "tessera/tests/autograd/general_ops.h"

namespace tessera::testing {
namespace {

using ops::PadMode;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ShapeOps = GeneralOps;

TEST_F(ShapeOps, Stack) {
  const Variable x = Counting({2}, kInt32);
  EXPECT_TRUE(Is(ops::Stack({x, x + 5}, 0), "int32[2, 2]", {0, 1, 5, 6}));
  EXPECT_TRUE(Is(ops::Stack({x, x + 0.5, x}, -1), "fp32[2, 3]", {0, 0.5, 0, 1, 1.5, 1}));
  EXPECT_TRUE(Is(ops::Stack({Of({}, {3}), Of({}, {4})}, 0), "fp32[2]", {3, 4}));
  EXPECT_TRUE(Is(ops::Stack({Counting({0}), Counting({0})}, 1), "fp32[0, 2]", {}));
  EXPECT_EQ(Check({{2, 3}, {2, 3}}, [](Given in) { return ops::Stack({in[0], in[1], in[0]}, 1); }),
            kRight);
  EXPECT_THAT(ErrorOf([&] { ops::Stack({x, Counting({3})}, 0); }),
              HasSubstr("Stack cannot combine int32[2] with fp32[3]"));
  EXPECT_THAT(ErrorOf([&] { ops::Stack({}, 0); }), HasSubstr("Stack needs at least one"));
}

TEST_F(ShapeOps, Split) {
  const Variable x = Counting({2, 3}, kUInt8);
  const std::vector<Variable> even = ops::Split(x, 2, -1);
  ASSERT_EQ(even.size(), 2);
  EXPECT_TRUE(Is(even[0], "uint8[2, 2]", {0, 1, 3, 4}));
  EXPECT_TRUE(Is(even[1], "uint8[2, 1]", {2, 5}));
  const std::vector<Variable> listed = ops::Split(x, {1, 0, 1}, 0);
  ASSERT_EQ(listed.size(), 3);
  EXPECT_TRUE(Is(listed[1], "uint8[0, 3]", {}));
  EXPECT_TRUE(Is(listed[2], "uint8[1, 3]", {3, 4, 5}));
  EXPECT_EQ(ops::Split(x, 1, 1).size(), 3);
  EXPECT_EQ(ops::Split(x, INT64_MAX, 1).size(), 1);
  EXPECT_EQ(ops::Split(Counting({0}), 0, 0).size(), 1);
  EXPECT_EQ(Check({{2, 5, 2}},
                  [](Given in) {
                    const std::vector<Variable> parts = ops::Split(in[0], 2, 1);
                    return parts[0] * parts[2];  // The second gets no gradient.
                  }),
            kRight);
  EXPECT_THAT(ErrorOf([&] { ops::Split(x, {1}, 1); }),
              HasSubstr("Split cannot cut dimension 1 of uint8[2, 3] into sizes of [1]"));
  EXPECT_THAT(ErrorOf([&] { ops::Split(x, {4, -1}, 1); }), HasSubstr("sizes of [4, -1]"));
  EXPECT_THAT(ErrorOf([&] { ops::Split(x, 0, 1); }), HasSubstr("a positive size, not 0"));
}

TEST_F(ShapeOps, PadWithAConstant) {
  const Variable x = Counting({2, 2}) + 1;
  EXPECT_TRUE(Is(ops::Pad(x, {1, 0}), "fp32[2, 3]", {0, 1, 2, 0, 3, 4}));
  EXPECT_TRUE(Is(ops::Pad(x, {-1, 1, 1, -1}, -INFINITY), "fp32[2, 2]",
                 {-INFINITY, -INFINITY, 2, -INFINITY}));
  EXPECT_TRUE(Is(ops::Pad(x, {}), "fp32[2, 2]", {1, 2, 3, 4}));
  EXPECT_TRUE(Is(ops::Pad(x, {-1, -1}), "fp32[2, 0]", {}));
  EXPECT_TRUE(Is(ops::Pad(Counting({0}, kUInt8), {1, 1}, 7), "uint8[2]", {7, 7}));
  EXPECT_THAT(ToIntegers(ops::Pad(Counting({1}, kInt64), {0, 1}, INT64_MAX).tensor()),
              ElementsAre(0, INT64_MAX));
  EXPECT_EQ(Check({{2, 1, 3}}, [](Given in) { return ops::Pad(in[0], {2, 1, 1, 0}, 0.5); }),
            kRight);
  EXPECT_EQ(Check({{3, 3}}, [](Given in) { return ops::Pad(in[0], {-1, 1, 1, -2}); }), kRight);
  EXPECT_THAT(ErrorOf([&] { ops::Pad(x, {1}); }), HasSubstr("two numbers for each"));
  EXPECT_THAT(ErrorOf([&] { ops::Pad(x, {0, 0, 0, 0, 0, 0}); }), HasSubstr("two numbers for each"));
  EXPECT_THAT(ErrorOf([&] { ops::Pad(x, {-2, -1}); }), HasSubstr("fp32[2, 2] by [-2, -1]"));
  EXPECT_THAT(ErrorOf([&] { ops::Pad(x, {INT64_MAX, 1}); }), HasSubstr("Pad cannot pad"));
}

TEST_F(ShapeOps, PadWithTheTensorsOwnEntries) {
  const Variable x = Counting({3}, kInt32);
  EXPECT_TRUE(Is(ops::Pad(x, {2, 1}, PadMode::kReflect), "int32[6]", {2, 1, 0, 1, 2, 1}));
  EXPECT_TRUE(
      Is(ops::Pad(x, {2, 4}, PadMode::kReplicate), "int32[9]", {0, 0, 0, 1, 2, 2, 2, 2, 2}));
  EXPECT_TRUE(Is(ops::Pad(x, {2, 3}, PadMode::kCircular), "int32[8]", {1, 2, 0, 1, 2, 0, 1, 2}));
  EXPECT_TRUE(Is(ops::Pad(x, {-1, 2}, PadMode::kReflect), "int32[4]", {1, 2, 1, 0}));
  EXPECT_TRUE(Is(ops::Pad(x, {-1, 2}, PadMode::kCircular), "int32[4]", {1, 2, 1, 2}));
  EXPECT_TRUE(Is(ops::Pad(x, {1, -1}, PadMode::kCircular), "int32[3]", {1, 0, 1}));
  EXPECT_TRUE(Is(ops::Pad(Counting({2, 2}), {1, 0, 0, 1}, PadMode::kReflect), "fp32[3, 3]",
                 {1, 0, 1, 3, 2, 3, 1, 0, 1}));
  for (const PadMode mode : {PadMode::kReflect, PadMode::kReplicate, PadMode::kCircular}) {
    EXPECT_EQ(Check({{2, 3}}, [&](Given in) { return ops::Pad(in[0], {2, 1, 1, 0}, mode); }),
              kRight);
    EXPECT_THAT(ErrorOf([&] { ops::Pad(Counting({0}), {1, 0}, mode); }), HasSubstr("at most 0"));
  }
  EXPECT_THAT(ErrorOf([&] { ops::Pad(x, {3, 0}, PadMode::kReflect); }), HasSubstr("at most 2"));
  EXPECT_THAT(ErrorOf([&] { ops::Pad(x, {0, 4}, PadMode::kCircular); }), HasSubstr("at most 3"));
}

TEST_F(ShapeOps, Triangles) {
  const Variable x = Counting({2, 3}) + 1;
  EXPECT_TRUE(Is(ops::Tril(x), "fp32[2, 3]", {1, 0, 0, 4, 5, 0}));
  EXPECT_TRUE(Is(ops::Tril(x, -1), "fp32[2, 3]", {0, 0, 0, 4, 0, 0}));
  EXPECT_TRUE(Is(ops::Triu(x, 1), "fp32[2, 3]", {0, 2, 3, 0, 0, 6}));
  EXPECT_TRUE(Is(ops::Tril(x, INT64_MAX), "fp32[2, 3]", Read(x)));
  EXPECT_TRUE(Is(ops::Tril(x, INT64_MIN), "fp32[2, 3]", Values(6)));
  EXPECT_TRUE(Is(ops::Triu(x, INT64_MAX), "fp32[2, 3]", Values(6)));
  EXPECT_TRUE(Is(ops::Triu(Counting({2, 2, 1}, kUInt8)), "uint8[2, 2, 1]", {0, 0, 2, 0}));
  EXPECT_TRUE(Is(ops::Tril(Of({1, 2}, {NAN, NAN}, kBFloat16)), "bf16[1, 2]", {NAN, 0}));
  EXPECT_TRUE(Is(ops::Tril(Counting({0, 2})), "fp32[0, 2]", {}));
  EXPECT_EQ(Check({{2, 3, 2}}, [](Given in) { return ops::Tril(in[0]); }), kRight);
  EXPECT_EQ(Check({{2, 3}}, [](Given in) { return ops::Triu(in[0], 1); }), kRight);
  EXPECT_THAT(ErrorOf([&] { ops::Tril(Counting({2})); }), HasSubstr("two dimensions, not fp32[2]"));
}

}  // namespace
}  // namespace tessera::testing
