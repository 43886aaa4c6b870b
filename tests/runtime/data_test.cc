#include <set>

#include "gmock/gmock.h"
#include "tessera/tessera.h"
#include "tessera/tests/runtime/scratch.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;

TEST(Tokens, TheLastOfASparseFileOverFourGiBIsRight) {
  const Scratch scratch(World::Alone());
  constexpr int64_t kTokens = (int64_t{1} << 32) + 5;
  const std::array<uint16_t, 5> last = {1, 2, 3, 4, 60'000};
  std::ofstream(scratch / "sparse.bin", std::ios::binary)
      .seekp(2 * kTokens - sizeof last)
      .write(reinterpret_cast<const char*>(last.data()), sizeof last);
  const auto data =
      OpenTokens({scratch / "sparse.bin"}, {.length = 4, .vocabulary = 65'536}).value();
  ASSERT_EQ(data->size(), (int64_t{1} << 30) + 1);
  std::array<int32_t, 4> tokens{};
  std::array<int32_t, 4> targets{};
  EXPECT_EQ(data->Read(data->size() - 1, std::vector<void*>{tokens.data(), targets.data()}),
            absl::OkStatus());
  EXPECT_THAT(tokens, ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(targets, ElementsAre(2, 3, 4, 60'000));
}

// A checkpoint has only its seed and its step, so no release may change these.
TEST(StoredRuns, GoOnWithTheSameSamplesAndMasks) {
  const SampleOrder order(1000, 5);
  EXPECT_THAT((std::array{order[0], order[1], order[999], order[1000]}),
              ElementsAre(219, 227, 436, 532));

  const NameScope module(MakeName("blocks.1"));
  const RandomScope random({.seed = 5, .step = 3, .first_sample = 2});
  const Variable ones = Tensor::Full(*Device::Cpu(), {2, 2, 8}, kFloat32, 1);
  std::string kept;
  for (const float value : ToFloats(ops::Dropout(ones, 0.5F).tensor()))
    kept += value > 0 ? '1' : '0';
  EXPECT_EQ(kept, "11110110101001000100111000100000");
}

TEST(SampleOrder, EachEpochIsAPermutation) {
  for (const int64_t samples : {1, 2, 3, 17, 256, 1000}) {
    const SampleOrder order(samples, 5);
    std::set<int64_t> seen;
    for (int64_t i = samples; i < 2 * samples; ++i) seen.insert(order[i]);
    EXPECT_EQ(std::ssize(seen), samples);
    EXPECT_EQ(*seen.rbegin(), samples - 1);
  }
}

}  // namespace
}  // namespace tessera::testing
