#include "gmock/gmock.h"
#include "tessera/tests/support/job.h"

namespace tessera::testing {
namespace {

TEST(World, GathersTextsOfAnyLength) {
  World& world = *TestWorld();
  const auto texts = world.AllGather("a test", std::string(world.rank() * 5000, '\0'));
  ASSERT_EQ(texts.size(), world.size());
  for (size_t rank = 0; rank < texts.size(); ++rank) EXPECT_EQ(texts[rank].size(), rank * 5000);
}

TEST(World, AllRanksLearnOfOneRanksFailure) {
  World& world = *TestWorld();
  const int last = world.size() - 1;
  EXPECT_TRUE(world.Agree(absl::OkStatus()).ok());
  EXPECT_EQ(world.Agree(Refusal("no file")).message(), "no file");
  EXPECT_EQ(world.Agree(world.rank() == last ? Refusal("no file") : absl::OkStatus()).message(),
            last == 0 ? "no file" : absl::StrCat("rank ", last, ": no file"));
}

TEST(World, ADisagreementQuotesTheLineOfBothSides) {
  World& world = *TestWorld();
  if (world.size() < 3) GTEST_SKIP() << "rank 2 is to differ";
  EXPECT_TRUE(world.RequireSame("flags", "a\nb").ok());
  EXPECT_EQ(world.RequireSame("flags", world.rank() == 2 ? "a\nx\nc" : "a\nb\nc").message(),
            "ranks 0 and 2 disagree on flags\n  rank 0: b\n  rank 2: x");
}

}  // namespace
}  // namespace tessera::testing
