#include <set>

#include "gmock/gmock.h"
#include "tessera/runtime/data/sample_order.h"
#include "tessera/runtime/data/token_data.h"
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
