#include "tessera/tensor/kernels/exact_sum.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

using kernels::ExactSum;

ExactSum ExactSumOf(const std::vector<float>& terms) {
  ExactSum sum{};
  for (const float term : terms) sum.Add(term);
  return sum;
}

TEST(ExactSumTest, HoldsAnyOneFloat) {
  EXPECT_EQ(ExactSumOf({}).Value(), 0);
  for (int exponent = -149; exponent <= 127; ++exponent) {
    for (const float mantissa : {1.0F, -1.0F, 0x1.fffffep0F, -0x1.234568p0F}) {
      const float value = std::ldexp(mantissa, exponent);
      EXPECT_EQ(ExactSumOf({value}).Value(), value);
    }
  }
}

TEST(ExactSumTest, LosesNothingToCancellation) {
  EXPECT_EQ(ExactSumOf({FLT_MAX, FLT_TRUE_MIN, -FLT_MAX}).Value(), FLT_TRUE_MIN);
  EXPECT_EQ(ExactSumOf({1e30F, 1, -1e30F, -3}).Value(), -2);
  // These cancel only after a carry between digits.
  EXPECT_EQ(ExactSumOf({0x1p11F, -0x1p10F, -0x1p10F, 0x1p-100F}).Value(), 0x1p-100);
}

TEST(ExactSumTest, GoesBeyondTheLargestFloat) {
  EXPECT_EQ(ExactSumOf(std::vector<float>(1024, FLT_MAX)).Value(), 1024.0 * FLT_MAX);
}

TEST(ExactSumTest, HoldsItsMostTerms) {
  ExactSum sum = ExactSumOf({0x1.fffffep10F});
  for (int i = 0; i < 31; ++i) sum.Add(ExactSum(sum));
  EXPECT_EQ(sum.Value(), 0x1.fffffep41);
}

TEST(ExactSumTest, DoesNotDependOnOrderOrGrouping) {
  std::vector<float> terms = RandomFloats(1000, 1);
  for (int i = 0; i < 1000; ++i) terms[i] = std::ldexp(terms[i], i % 200 - 100);
  const ExactSum whole = ExactSumOf(terms);
  std::ranges::sort(terms);
  ExactSum parts = ExactSumOf({terms.begin() + 333, terms.end()});
  parts.Add(ExactSumOf({terms.begin(), terms.begin() + 333}));
  EXPECT_TRUE(std::ranges::equal(parts.words, whole.words));
}

TEST(ExactSumTest, IsNanAfterAnyTermThatIsNotFinite) {
  EXPECT_TRUE(std::isnan(ExactSumOf({1, NAN}).Value()));
  EXPECT_TRUE(std::isnan(ExactSumOf({INFINITY, -INFINITY}).Value()));
}

}  // namespace
}  // namespace tessera::testing
