#include "tessera/collectives/referee.h"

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

TEST(Referee, ARankMayRunAhead) {
  Referee referee(2);
  referee.Hear(1, Issued({"a", "b", "c"}));
  referee.Hear(0, Issued({"a"}));
  EXPECT_EQ(referee.Judge(1, kTimeout), std::nullopt);
  referee.Hear(0, Issued({"b", "c", "d"}));
  EXPECT_EQ(referee.Judge(1, kTimeout), std::nullopt);
}

TEST(Referee, NamesBothSidesOfAMismatchRatherThanTheFailureThatItCaused) {
  Referee referee(3);
  referee.Hear(0, Issued({"a", "gather x"}));
  referee.Hear(1, {.progress = {.error = "message truncated"}});
  EXPECT_EQ(referee.Judge(0.1, kTimeout), std::nullopt);
  referee.Hear(2, Issued({"a", "gather y"}));
  EXPECT_THAT(referee.Judge(0.1, kTimeout),
              Optional(AllOf(HasSubstr("collective 2"), HasSubstr("rank 0: gather x"),
                             HasSubstr("rank 2: gather y"))));
}

TEST(Referee, GivesTheFirstRanksCause) {
  Referee referee(2);
  referee.Hear(1, {.progress = {.error = "disk full"}});
  referee.Hear(0, {.progress = {.error = "peer gone"}});
  EXPECT_EQ(referee.Judge(1, kTimeout), "rank 1: disk full");
}

TEST(Referee, NamesTheRankThatIsBehindOnceTheTimeoutHasPassed) {
  Referee referee(3);
  referee.Hear(0, Waiting(9));
  referee.Hear(1, {.progress = {.started = 4}});
  referee.Hear(2, Waiting(9));
  EXPECT_EQ(referee.Judge(1, kTimeout), std::nullopt);
  referee.Hear(0, Waiting(10));
  EXPECT_THAT(referee.Judge(1, kTimeout),
              Optional(AllOf(HasSubstr("rank 1 stalled:"), HasSubstr("gather x"))));
}

TEST(Referee, NamesARankThatHasGoneSilent) {
  Referee referee(2);
  referee.Hear(1, Waiting(0));
  referee.Judge(9, kTimeout);
  referee.Hear(0, Waiting(10));
  EXPECT_THAT(referee.Judge(1, kTimeout), Optional(HasSubstr("rank 1 stalled and went silent")));
}

}  // namespace
}  // namespace tessera::testing
