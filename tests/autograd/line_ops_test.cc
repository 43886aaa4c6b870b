// Sorting, summing and selecting along a dimension. The kernels' tests have the long lines.
#include <cmath>

#include "gmock/gmock.h"
#include "tessera/tests/autograd/general_ops.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using LineOps = GeneralOps;

TEST_F(LineOps, SortIsStableBothWaysAndPutsNanAboveInfinity) {
  const Variable x = Of({8}, {NAN, 0, 1, -0.0F, -NAN, INFINITY, 1, -INFINITY});
  const auto [values, indices] = ops::Sort(x);
  EXPECT_TRUE(Is(values, "fp32[8]", {-INFINITY, 0, 0, 1, 1, INFINITY, NAN, NAN}));
  EXPECT_TRUE(std::signbit(Read(values)[2]));
  EXPECT_TRUE(Is(indices, "int32[8]", {7, 1, 3, 2, 6, 5, 0, 4}));
  EXPECT_TRUE(Is(ops::Argsort(x, 0, /*descending=*/true), "int32[8]", {0, 4, 5, 2, 6, 1, 3, 7}));
}

TEST_F(LineOps, SortTakesAnyDimensionAndDType) {
  for (const DType dtype : {kFloat32, kBFloat16, kInt32, kInt64, kUInt8}) {
    EXPECT_TRUE(Is(ops::Sort(Of({3, 2}, {200, 1, 3, 5, 4, 0}, dtype), -2).values,
                   absl::StrCat(NameOf(dtype), "[3, 2]"), {3, 0, 4, 1, 200, 5}));
  }
  const Variable ends = Of({4}, {0, 1, -1, 2}, kInt64) + INT64_MAX;  // Two wrap around.
  EXPECT_THAT(ToIntegers(ops::Sort(ends).values.tensor()),
              ElementsAre(INT64_MIN, INT64_MIN + 1, INT64_MAX - 1, INT64_MAX));
  EXPECT_TRUE(Is(ops::Sort(Counting({2, 0})).values, "fp32[2, 0]", {}));
  EXPECT_TRUE(Is(ops::Argsort(Counting({0, 2})), "int32[0, 2]", {}));
  EXPECT_TRUE(Is(ops::TopK(Counting({2, 40}), 0).values, "fp32[2, 0]", {}));
  EXPECT_TRUE(Is(ops::Sort(Of({}, {7})).values, "fp32[]", {7}));
  EXPECT_TRUE(Is(ops::Argsort(Of({}, {7})), "int32[]", {0}));
  EXPECT_THAT(ErrorOf([&] { ops::Sort(Counting({2}), 1); }), HasSubstr("Sort finds no dimension"));
  EXPECT_THAT(ErrorOf([&] { ops::Argsort(Counting({0, 4 * kGiB})); }), HasSubstr("is too long"));
}

TEST_F(LineOps, SortGivesEachGradientBackToItsElement) {
  EXPECT_EQ(Check({{2, 3}}, [](Given in) { return ops::Sort(in[0]).values; }), kRight);
  EXPECT_EQ(Check({{4, 2}}, [](Given in) { return ops::Sort(in[0], 0, true).values; }), kRight);
  const Variable tied = Variable::Leaf(Of({3}, {5, 5, 1}, kBFloat16).tensor());
  Loss{ops::Sum(ops::Sort(tied).values * Of({3}, {1, 2, 3}))}.Backward();
  EXPECT_TRUE(Is(tied.gradient(), "fp32[3]", {2, 3, 1}));
}

TEST_F(LineOps, Cumsum) {
  EXPECT_TRUE(Is(ops::Cumsum(Counting({2, 3}), -1), "fp32[2, 3]", {0, 1, 3, 3, 7, 12}));
  EXPECT_TRUE(Is(ops::Cumsum(Counting({2, 3}, kInt32), 0), "int64[2, 3]", {0, 1, 2, 3, 5, 7}));
  EXPECT_TRUE(Is(ops::Cumsum(Of({2}, {200, 200}, kUInt8), 0), "int64[2]", {200, 400}));
  EXPECT_TRUE(Is(ops::Cumsum(Of({3}, {1, INFINITY, NAN}), 0), "fp32[3]", {1, INFINITY, NAN}));
  EXPECT_TRUE(Is(ops::Cumsum(Counting({2, 0}), 1), "fp32[2, 0]", {}));
  EXPECT_TRUE(Is(ops::Cumsum(Of({}, {7}), 0), "fp32[]", {7}));
  constexpr int64_t kLarge = (int64_t{1} << 60) + 1;
  EXPECT_THAT(ToIntegers(ops::Cumsum(Of({2}, {1, -2}, kInt64) * kLarge, 0).tensor()),
              ElementsAre(kLarge, -kLarge));
  // A sum in bf16 would stop at 256.
  const Variable counts = ops::Cumsum(Tensor::Full(device(), {1024}, kBFloat16, 1), 0);
  EXPECT_TRUE(Is(ops::Slice(counts, 0, 255, 1024, 256), "bf16[4]", {256, 512, 768, 1024}));
  EXPECT_EQ(Check({{2, 3, 2}}, [](Given in) { return ops::Cumsum(in[0], 1); }), kRight);
  EXPECT_EQ(Check({{35}}, [](Given in) { return ops::Cumsum(in[0], 0); }), kRight);
}

TEST_F(LineOps, IndexSelect) {
  const Variable indices = Of({3}, {1, 0, 1}, kInt64);
  const Variable x = Counting({2, 2, 2});
  EXPECT_TRUE(Is(ops::IndexSelect(Counting({2, 2}, kBFloat16), 0, indices), "bf16[3, 2]",
                 {2, 3, 0, 1, 2, 3}));
  EXPECT_TRUE(Is(ops::IndexSelect(Counting({2, 2}, kInt32), 0, indices), "int32[3, 2]",
                 {2, 3, 0, 1, 2, 3}));
  EXPECT_TRUE(
      Is(ops::IndexSelect(x, -2, indices), "fp32[2, 3, 2]", {2, 3, 0, 1, 2, 3, 6, 7, 4, 5, 6, 7}));
  EXPECT_TRUE(Is(ops::IndexSelect(x, 2, Of({}, {1}, kInt32)), "fp32[2, 2, 1]", {1, 3, 5, 7}));
  EXPECT_TRUE(Is(ops::IndexSelect(Counting({2}), 0, indices * 3 - 1), "fp32[3]", {NAN, NAN, NAN}));
  EXPECT_TRUE(
      Is(ops::IndexSelect(Counting({2, 1}), 1, indices), "fp32[2, 3]", {NAN, 0, NAN, NAN, 1, NAN}));
  for (const int d : {0, 1, 2}) {
    EXPECT_EQ(Check({{3, 4, 2}}, [&](Given in) { return ops::IndexSelect(in[0], d, indices); }),
              kRight);
  }
  EXPECT_THAT(ErrorOf([&] { ops::IndexSelect(x, 0, Counting({1, 1}, kInt32)); }),
              HasSubstr("IndexSelect takes a vector of indices, not int32[1, 1]"));
  EXPECT_THAT(ErrorOf([&] { ops::IndexSelect(x, 0, Counting({1})); }), HasSubstr("integer dtype"));
}

TEST_F(LineOps, SelectingNothingGivesAGradientOfZero) {
  for (const int d : {0, 1}) {
    for (const auto& [shape, count] : {std::pair{Shape{2, 2}, 0}, {Shape{0, 0}.With(d, 2), 2}}) {
      const Variable x = Variable::Leaf(Counting(shape).tensor());
      const Variable y = ops::IndexSelect(x, d, Counting({count}, kInt32));
      EXPECT_EQ(y.shape(), shape.With(d, count));
      Loss{ops::Sum(y)}.Backward();
      EXPECT_EQ(Read(x.gradient()), Values(shape.elements()));
    }
  }
}

}  // namespace
}  // namespace tessera::testing
