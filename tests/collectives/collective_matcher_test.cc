#include "tessera/collectives/collective_matcher.h"

#include "gmock/gmock.h"

namespace tessera::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Optional;

constexpr double kTimeout = 10;

RankReport Issued(const std::vector<std::string>& names, const std::string& sizes = "",
                  int first_rank = 0) {
  RankReport report;
  for (const std::string& name : names) report.progress.issued.push_back({name, sizes, first_rank});
  return RankReport::Decode(report.Encode());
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

TEST(CollectiveMatcher, ComparesSizesOnlyWithinAProcessGroup) {
  CollectiveMatcher matcher(4);
  matcher.AddReport(0, Issued({"gather x"}, "8 bytes", 0));
  matcher.AddReport(2, Issued({"gather x"}, "6 bytes", 2));
  matcher.AddReport(1, Issued({"gather x"}, "8 bytes", 0));
  EXPECT_EQ(matcher.Check(1, kTimeout), std::nullopt);
  matcher.AddReport(3, Issued({"gather x"}, "8 bytes", 2));
  EXPECT_THAT(matcher.Check(1, kTimeout), Optional(AllOf(HasSubstr("rank 2: gather x (6 bytes)"),
                                                         HasSubstr("rank 3: gather x (8 bytes)"))));
}

TEST(CollectiveMatcher, ComparesNamesAcrossProcessGroups) {
  CollectiveMatcher matcher(4);
  matcher.AddReport(2, Issued({"gather x"}, "8 bytes", 2));
  matcher.AddReport(0, Issued({"gather y"}, "8 bytes", 0));
  EXPECT_THAT(matcher.Check(1, kTimeout), Optional(HasSubstr("ranks 2 and 0 disagree")));
}

TEST(CollectiveMatcher, NamesTheCollectiveThatHoldsUpTheOthers) {
  CollectiveMatcher matcher(4);
  for (const int rank : {0, 1}) {
    matcher.AddReport(rank,
                      {.progress = {.started = 7, .waiting_in = 6, .waiting_description = "sum y"},
                       .waited_seconds = 10});
    matcher.AddReport(rank + 2, Waiting(9));
  }
  EXPECT_THAT(matcher.Check(1, kTimeout), Optional(AllOf(HasSubstr("the network stalled"),
                                                         HasSubstr("collective 5, gather x"))));
  // Ranks that have only just got there are slow, and not stuck.
  for (const int rank : {2, 3}) matcher.AddReport(rank, Waiting(1));
  EXPECT_THAT(matcher.Check(1, kTimeout),
              Optional(AllOf(HasSubstr("ranks 2, 3 stalled"), HasSubstr("collective 7, sum y"))));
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
