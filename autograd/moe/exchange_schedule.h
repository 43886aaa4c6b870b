#pragma once

#include <cstdint>
#include <vector>

#include "tessera/autograd/parallel/slice.h"

namespace tessera::moe {

// The experts that a rank of an expert-parallel group has. As with shards, none has more than rank
// 0.
inline parallel::Range ExpertsOf(int rank, int ranks, int64_t experts) {
  const int64_t first = CeilDiv(experts * rank, ranks);
  return {first, CeilDiv(experts * (rank + 1), ranks) - first};
}

// Which rows those ranks send to each other. A rank receives its experts' rows in the order of
// expert and then sender, which is already sorted for a grouped GEMM, and at most its capacity of
// them in a round.
class ExchangeSchedule {
 public:
  // Entry i of `sent` and of `received` is for rank i % ranks, and its or this rank's expert
  // i / ranks, as in an uneven all-to-all.
  struct Round {
    std::vector<parallel::Range> sent;      // Of this rank's sorted rows.
    std::vector<parallel::Range> received;  // Of its buffer.
    std::vector<int64_t> offsets;           // Of its experts in that buffer.
  };

  // `offsets` are every rank's [experts + 1], one after the other, as from `SortByExpert`.
  ExchangeSchedule(std::vector<int32_t> offsets, std::vector<int64_t> capacities, int rank);

  // What the fullest rank of the group needs, and at least one. Any later round is empty.
  int64_t rounds() const;
  Round At(int64_t round) const;

 private:
  int ranks() const { return static_cast<int>(capacities_.size()); }
  parallel::Range RowsOf(int sender, parallel::Range experts) const;

  std::vector<int32_t> offsets_;
  std::vector<int64_t> capacities_;
  int rank_;
  int64_t experts_;
};

}  // namespace tessera::moe
