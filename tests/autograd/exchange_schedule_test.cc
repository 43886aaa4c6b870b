#include "tessera/autograd/moe/exchange_schedule.h"

#include <random>

#include "gtest/gtest.h"

namespace tessera::moe {
namespace {

// Plays the rounds on rows that are tagged with their expert, sender and index.
TEST(ExchangeSchedule, BringsEveryRowToItsExpertOnceAndWithinTheCapacity) {
  using Row = std::array<int64_t, 3>;
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const int ranks = 1 + static_cast<int>(random() % 5);
    const int experts = ranks + static_cast<int>(random() % 7);
    std::vector<int32_t> offsets;
    std::vector<int64_t> capacities;
    std::vector<std::vector<Row>> sorted(ranks);
    std::vector<Row> expected;
    for (int rank = 0; rank < ranks; ++rank) {
      capacities.push_back(1 + static_cast<int>(random() % 20));
      offsets.push_back(0);
      for (int expert = 0; expert < experts; ++expert) {
        const int count = random() % 3 == 0 ? 0 : static_cast<int>(random() % 15);
        for (int i = 0; i < count; ++i) sorted[rank].push_back({expert, rank, i});
        offsets.push_back(offsets.back() + count);
      }
      expected.insert(expected.end(), sorted[rank].begin(), sorted[rank].end());
    }
    std::ranges::sort(expected);

    std::vector<Row> arrived;
    for (int rank = 0; rank < ranks; ++rank) {
      const ExchangeSchedule schedule(offsets, capacities, rank);
      for (int64_t number = 0; number < schedule.rounds(); ++number) {
        const ExchangeSchedule::Round round = schedule.At(number);
        std::vector<Row> buffer(capacities[rank]);
        for (int i = 0; i < std::ssize(round.received); ++i) {
          const ExchangeSchedule sender(offsets, capacities, i % ranks);
          const parallel::Range sent = sender.At(number).sent[i - i % ranks + rank];
          ASSERT_EQ(sent.count, round.received[i].count) << seed;
          for (int64_t row = 0; row < sent.count; ++row) {
            buffer.at(round.received[i].first + row) = sorted[i % ranks].at(sent.first + row);
          }
        }
        const parallel::Range own = ExpertsOf(rank, ranks, experts);
        ASSERT_EQ(std::ssize(round.offsets), own.count + 1) << seed;
        for (int64_t expert = 0; expert < own.count; ++expert) {
          for (int64_t row = round.offsets[expert]; row < round.offsets[expert + 1]; ++row) {
            ASSERT_EQ(buffer.at(row)[0], own.first + expert) << seed;
            arrived.push_back(buffer[row]);
          }
        }
      }
      EXPECT_EQ(schedule.At(schedule.rounds()).offsets.back(), 0) << seed;
    }
    EXPECT_EQ(arrived, expected) << seed;
  }
}

}  // namespace
}  // namespace tessera::moe
