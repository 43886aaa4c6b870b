// What no config.json can show. tests/command compares the families with transformers.
#include "tessera/models/decoder/decoder.h"

#include <cmath>

#include "absl/strings/match.h"
#include "gmock/gmock.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/support/test_device.h"

namespace tessera::testing {
namespace {

using RopeCacheTest = DeviceTest;

TEST_F(RopeCacheTest, ALongerTableServesOnlyWhileTheFrequenciesStayTheSame) {
  RopeCache cache([](int64_t length) { return ops::RopeFrequencies{{length > 4 ? 0.5F : 1.0F}}; });
  const auto second_sine = [&](int64_t length) {
    return ToFloats(cache.Table(device(), length)).at(3);
  };
  EXPECT_FLOAT_EQ(second_sine(8), std::sin(0.5F));
  EXPECT_EQ(cache.Table(device(), 5).shape()[0], 8);
  EXPECT_FLOAT_EQ(second_sine(4), std::sin(1.0F));
  EXPECT_FLOAT_EQ(second_sine(5), std::sin(0.5F));
  EXPECT_EQ(cache.Table(device(), 9).shape()[0], 9);
}

class OneLayerMlp : public FeedForward {
 public:
  OneLayerMlp(const Place& place, int64_t width)
      : FeedForward(place), only_(Child("only"), {width, width, /*bias=*/false}) {}

 private:
  Variable Forward(const Variable& x, const Variable& residual) override {
    return fused::Project(x, {&only_}, residual);
  }

  Linear only_;
};

TEST(Decoder, OneBlockMayHaveAnotherMlp) {
  DecoderConfig config{
      .vocabulary = 5, .width = 4, .heads = 1, .key_value_heads = 1, .head_dim = 4};
  config.mlp_width = 3;
  config.blocks.resize(2);
  config.blocks[1].mlp = [](const Place& place, const DecoderConfig& whole) {
    return std::make_unique<OneLayerMlp>(place, whole.width);
  };
  std::vector<std::string> names;
  for (const Parameter& parameter : Decoder(config).Parameters()) {
    if (absl::StrContains(parameter.name(), ".mlp.")) names.push_back(parameter.name());
  }
  EXPECT_THAT(names, ::testing::ElementsAre(
                         "model.layers.0.mlp.gate_proj.weight", "model.layers.0.mlp.up_proj.weight",
                         "model.layers.0.mlp.down_proj.weight", "model.layers.1.mlp.only.weight"));
}

}  // namespace
}  // namespace tessera::testing
