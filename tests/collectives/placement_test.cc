#include "tessera/collectives/gpu_assignment.h"

#include "gmock/gmock.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(AssignGpus, RanksThatSeeTheSameGpusTakeOneEach) {
  EXPECT_THAT(*AssignGpus({{"a", "b"}, {"a", "b"}, {"c", "d"}, {"c", "d"}}),
              ElementsAre(0, 1, 0, 1));
}

TEST(AssignGpus, ALauncherMayShowEachRankOnlyItsOwn) {
  EXPECT_THAT(*AssignGpus({{"b"}, {"a"}}), ElementsAre(0, 0));
  EXPECT_THAT(*AssignGpus({{"a", "b"}, {"a"}}), ElementsAre(1, 0));
}

TEST(AssignGpus, TwoRanksOnOneGpuAreNamed) {
  EXPECT_THAT(std::string(AssignGpus({{"a"}, {"b"}, {"a"}}).status().message()),
              HasSubstr("ranks 0 and 2"));
}

}  // namespace
}  // namespace tessera::testing
