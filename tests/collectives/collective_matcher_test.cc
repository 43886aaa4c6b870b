#include "tessera/collectives/collective_matcher.h"

#include "gmock/gmock.h"

namespace tessera::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Optional;

constexpr double kTimeout = 10;

RankReport Issued(std::vector<std::string> descriptions) {
  return RankReport::Decode(RankReport{.progress = {.issued = std::move(descriptions)}}.Encode());
}

RankReport Waiting(double seconds) {
  return {.progress = {.started = 5, .waiting_in = 4, .waiting_description = "gather x"},
          .waited_seconds = seconds};
}

TEST(CollectiveMatcher, ARankMayRunAhead) {
  CollectiveMatcher matcher(2);
  matcher.Hear(1, Issued({"a", "b", "c"}));
  matcher.Hear(0, Issued({"a"}));
  EXPECT_EQ(matcher.Judge(1, kTimeout), std::nullopt);
  matcher.Hear(0, Issued({"b", "c", "d"}));
  EXPECT_EQ(matcher.Judge(1, kTimeout), std::nullopt);
}

TEST(CollectiveMatcher, NamesBothSidesOfAMismatchRatherThanTheFailureThatItCaused) {
  CollectiveMatcher matcher(3);
  matcher.Hear(0, Issued({"a", "gather x"}));
  matcher.Hear(1, {.progress = {.error = "message truncated"}});
  EXPECT_EQ(matcher.Judge(0.1, kTimeout), std::nullopt);
  matcher.Hear(2, Issued({"a", "gather y"}));
  EXPECT_THAT(matcher.Judge(0.1, kTimeout),
              Optional(AllOf(HasSubstr("collective 2"), HasSubstr("rank 0: gather x"),
                             HasSubstr("rank 2: gather y"))));
}

TEST(CollectiveMatcher, GivesTheFirstRanksCause) {
  CollectiveMatcher matcher(2);
  matcher.Hear(1, {.progress = {.error = "disk full"}});
  matcher.Hear(0, {.progress = {.error = "peer gone"}});
  EXPECT_EQ(matcher.Judge(1, kTimeout), "rank 1: disk full");
}

TEST(CollectiveMatcher, NamesTheRankThatIsBehindOnceTheTimeoutHasPassed) {
  CollectiveMatcher matcher(3);
  matcher.Hear(0, Waiting(9));
  matcher.Hear(1, {.progress = {.started = 4}});
  matcher.Hear(2, Waiting(9));
  EXPECT_EQ(matcher.Judge(1, kTimeout), std::nullopt);
  matcher.Hear(0, Waiting(10));
  EXPECT_THAT(matcher.Judge(1, kTimeout),
              Optional(AllOf(HasSubstr("rank 1 stalled:"), HasSubstr("gather x"))));
}

TEST(CollectiveMatcher, NamesARankThatHasGoneSilent) {
  CollectiveMatcher matcher(2);
  matcher.Hear(1, Waiting(0));
  matcher.Judge(9, kTimeout);
  matcher.Hear(0, Waiting(10));
  EXPECT_THAT(matcher.Judge(1, kTimeout), Optional(HasSubstr("rank 1 stalled and went silent")));
}

}  // namespace
}  // namespace tessera::testing
