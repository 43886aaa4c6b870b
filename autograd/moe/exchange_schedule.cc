#include "tessera/autograd/moe/exchange_schedule.h"

#include <algorithm>
#include <utility>

namespace tessera::moe {

ExchangeSchedule::ExchangeSchedule(std::vector<int32_t> offsets, std::vector<int64_t> capacities,
                                   int rank)
    : offsets_(std::move(offsets)),
      capacities_(std::move(capacities)),
      rank_(rank),
      experts_(std::ssize(offsets_) / ranks() - 1) {}

parallel::Range ExchangeSchedule::RowsOf(int sender, parallel::Range experts) const {
  const int32_t* offsets = &offsets_[sender * (experts_ + 1)];
  return {offsets[experts.first], offsets[experts.end()] - offsets[experts.first]};
}

int64_t ExchangeSchedule::rounds() const {
  int64_t most = 1;
  for (int receiver = 0; receiver < ranks(); ++receiver) {
    int64_t rows = 0;
    for (int sender = 0; sender < ranks(); ++sender) {
      rows += RowsOf(sender, ExpertsOf(receiver, ranks(), experts_)).count;
    }
    most = std::max(most, CeilDiv(rows, capacities_[receiver]));
  }
  return most;
}

ExchangeSchedule::Round ExchangeSchedule::At(int64_t round) const {
  const std::vector<parallel::Range> none(RoundUp(experts_, ranks()));
  Round result{.sent = none, .received = none, .offsets = {0}};
  for (int receiver = 0; receiver < ranks(); ++receiver) {
    const int64_t capacity = capacities_[receiver];
    int64_t position = -round * capacity;  // In the receiver's buffer.
    const parallel::Range experts = ExpertsOf(receiver, ranks(), experts_);
    for (int64_t expert = 0; expert < experts.count; ++expert) {
      for (int sender = 0; sender < ranks(); ++sender) {
        const parallel::Range rows = RowsOf(sender, {experts.first + expert, 1});
        const int64_t first = std::clamp<int64_t>(position, 0, capacity);
        const int64_t count = std::clamp<int64_t>(position + rows.count, 0, capacity) - first;
        if (sender == rank_ && count > 0) {
          result.sent[expert * ranks() + receiver] = {rows.first + first - position, count};
        }
        if (receiver == rank_) result.received[expert * ranks() + sender] = {first, count};
        position += rows.count;
      }
      if (receiver == rank_) result.offsets.push_back(std::clamp<int64_t>(position, 0, capacity));
    }
  }
  return result;
}

}  // namespace tessera::moe
