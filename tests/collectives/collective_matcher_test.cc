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
  matcher.AddReport(1, Issued({"a", "b", "c"}));
  matcher.AddReport(0, Issued({"a"}));
  EXPECT_EQ(matcher.Check(1, kTimeout), std::nullopt);
  matcher.AddReport(0, Issued({"b", "c", "d"}));
  EXPECT_EQ(matcher.Check(1, kTimeout), std::nullopt);
}

TEST(CollectiveMatcher, NamesBothSidesOfAMismatchRatherThanTheFailureThatItCaused) {
  CollectiveMatcher matcher(3);
  matcher.AddReport(0, Issued({"a", "gather x"}));
  matcher.AddReport(1, {.progress = {.error = "message truncated"}});
  EXPECT_EQ(matcher.Check(0.1, kTimeout), std::nullopt);
  matcher.AddReport(2, Issued({"a", "gather y"}));
  EXPECT_THAT(matcher.Check(0.1, kTimeout),
              Optional(AllOf(HasSubstr("collective 2"), HasSubstr("rank 0: gather x"),
                             HasSubstr("rank 2: gather y"))));
}

TEST(CollectiveMatcher, GivesTheFirstRanksCause) {
  CollectiveMatcher matcher(2);
  matcher.AddReport(1, {.progress = {.error = "disk full"}});
  matcher.AddReport(0, {.progress = {.error = "peer gone"}});
  EXPECT_EQ(matcher.Check(1, kTimeout), "rank 1: disk full");
}

TEST(CollectiveMatcher, NamesTheRankThatIsBehindOnceTheTimeoutHasPassed) {
  CollectiveMatcher matcher(3);
  matcher.AddReport(0, Waiting(9));
  matcher.AddReport(1, {.progress = {.started = 4}});
  matcher.AddReport(2, Waiting(9));
  EXPECT_EQ(matcher.Check(1, kTimeout), std::nullopt);
  matcher.AddReport(0, Waiting(10));
  EXPECT_THAT(matcher.Check(1, kTimeout),
              Optional(AllOf(HasSubstr("rank 1 stalled:"), HasSubstr("gather x"))));
}

RankReport Blocked(double seconds) {
  return RankReport::Decode(
      RankReport{.blocked_seconds = seconds, .blocked_action = "open"}.Encode());
}

TEST(CollectiveMatcher, NamesARankThatIsBlockedInCudaThoughNoneWaitsForIt) {
  CollectiveMatcher matcher(2);
  matcher.AddReport(1, Blocked(9));
  EXPECT_EQ(matcher.Check(1, kTimeout), std::nullopt);
  matcher.AddReport(1, Blocked(10));
  EXPECT_THAT(matcher.Check(1, kTimeout), Optional(AllOf(HasSubstr("rank 1 stalled inside CUDA"),
                                                         HasSubstr("10 s for the GPU to open"))));
}

TEST(CollectiveMatcher, ABlockedCallExplainsAWaitOnlyIfItIsLong) {
  CollectiveMatcher matcher(2);
  matcher.AddReport(0, Waiting(10));
  matcher.AddReport(1, Blocked(1));
  EXPECT_THAT(matcher.Check(1, kTimeout), Optional(HasSubstr("rank 1 stalled: rank 0 has waited")));
  matcher.AddReport(1, Blocked(8));
  EXPECT_THAT(matcher.Check(1, kTimeout), Optional(HasSubstr("rank 1 stalled inside CUDA")));
}

TEST(CollectiveMatcher, NamesARankThatHasGoneSilent) {
  CollectiveMatcher matcher(2);
  matcher.AddReport(1, Waiting(0));
  matcher.Check(9, kTimeout);
  matcher.AddReport(0, Waiting(10));
  EXPECT_THAT(matcher.Check(1, kTimeout), Optional(HasSubstr("rank 1 stalled and went silent")));
}

}  // namespace
}  // namespace tessera::testing
