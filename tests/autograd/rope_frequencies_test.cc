// The expected values are those that transformers 5 gives for the same options.
#include "tessera/autograd/ops/rope_frequencies.h"

#include <cmath>

#include "gmock/gmock.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

using ::testing::HasSubstr;

constexpr ops::RopeOptions kSixPairs{.rotary_dim = 12, .theta = 5000};

void ExpectRope(const ops::RopeFrequencies& actual, const std::vector<float>& frequencies,
                float scale) {
  EXPECT_THAT(actual.frequencies, ::testing::Pointwise(::testing::FloatEq(), frequencies));
  EXPECT_FLOAT_EQ(actual.scale, scale);
}

TEST(RopeScaling, DefaultLinearAndLlama3) {
  ExpectRope(ops::DefaultRope({.rotary_dim = 5, .theta = 5000}), {1, 0.0331445374F, 0.00109856052F},
             1);
  ExpectRope(
      ops::LinearRope(kSixPairs, 3),
      {0.333333343F, 0.080609031F, 0.0194934513F, 0.00471404521F, 0.00113998377F, 0.000275679078F},
      1);
  ExpectRope(ops::Llama3Rope(kSixPairs, {.factor = 8, .original_length = 300}),
             {1, 0.241827101F, 0.0378797203F, 0.00176776701F, 0.000427493913F, 0.000103379658F}, 1);
}

TEST(RopeScaling, Yarn) {
  ExpectRope(ops::YarnRope(kSixPairs, {.factor = 6, .original_length = 1000}),
             {1, 0.241827101F, 0.0422358066F, 0.00628539361F, 0.000569991884F, 0.000137839539F},
             1.17917595F);
  ExpectRope(ops::YarnRope(kSixPairs, {.factor = 6,
                                       .original_length = 1000,
                                       .mscale = 0.7,
                                       .mscale_all_dim = 1.5,
                                       .beta_fast = 20,
                                       .beta_slow = 2,
                                       .truncate = false}),
             {1, 0.241827101F, 0.0422910526F, 0.00296166004F, 0.000569991884F, 0.000137839539F},
             0.887023303F);
}

TEST(RopeScaling, YarnWhoseBlendedRangeIsEmptyOrPastTheLastPair) {
  ExpectRope(ops::YarnRope(kSixPairs, {.factor = 6, .original_length = 4, .attention_factor = 0.9}),
             {1, 0.0403045155F, 0.00974672567F, 0.0023570226F, 0.000569991884F, 0.000137839539F},
             0.9F);
  ExpectRope(ops::YarnRope(kSixPairs, {.factor = 0.5, .original_length = 1e7, .mscale = 3}),
             {1, 0.241827101F, 0.0584803522F, 0.0141421361F, 0.0034199513F, 0.000827037264F}, 1);
}

TEST(RopeScaling, LongRopeSwitchesPastTheOriginalLength) {
  const ops::LongRopeOptions options{.factor = 32,
                                     .original_length = 64,
                                     .short_factor = {1, 1.1, 1.2, 1.3, 1.4, 1.5},
                                     .long_factor = {1, 2, 4, 7, 11, 30.5}};
  ExpectRope(ops::LongRope(kSixPairs, options, 64),
             {1, 0.219842806F, 0.0487336256F, 0.0108785657F, 0.00244282233F, 0.000551358156F},
             1.3540064F);
  ExpectRope(ops::LongRope(kSixPairs, options, 65),
             {1, 0.12091355F, 0.014620088F, 0.00202030526F, 0.000310904667F, 2.71159752e-05F},
             1.3540064F);
}

TEST(RopeScaling, AnInvalidOptionIsNamed) {
  EXPECT_THAT(ErrorOf([] { ops::DefaultRope({}); }), HasSubstr("`rotary_dim`"));
  EXPECT_THAT(ErrorOf([] { ops::DefaultRope({int64_t{1} << 40}); }), HasSubstr("`rotary_dim`"));
  EXPECT_THAT(ErrorOf([] { ops::DefaultRope({2, NAN}); }), HasSubstr("`theta`"));
  EXPECT_THAT(ErrorOf([] { ops::LinearRope(kSixPairs, 0); }), HasSubstr("`factor`"));
  EXPECT_THAT(ErrorOf([] { ops::Llama3Rope(kSixPairs, {8, 64, 4, 4}); }),
              HasSubstr("`high_freq_factor`"));
  EXPECT_THAT(ErrorOf([] { ops::YarnRope(kSixPairs, {.factor = 4}); }),
              HasSubstr("`original_length`"));
  EXPECT_THAT(ErrorOf([] { ops::LongRope({2}, {4, 64, {}, {1}, {1, 2}}, 8); }),
              HasSubstr("`long_factor`, not 2"));
}

}  // namespace
}  // namespace tessera::testing
