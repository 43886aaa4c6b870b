#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace tessera {

// The endless sequence of a run's samples, epoch after epoch. It has no state and no table, so any
// position can be looked up at once, on any rank.
class SampleOrder {
 public:
  // With a seed, each epoch is a permutation of its own.
  SampleOrder(int64_t samples, std::optional<uint64_t> seed) : samples_(samples), seed_(seed) {}

  int64_t operator[](int64_t position) const;

 private:
  int64_t samples_;
  std::optional<uint64_t> seed_;
};

// A micro-batch: the samples of a batch that one rank takes in one forward and backward.
struct Pass {
  int64_t first = 0;
  int64_t count = 0;  // Zero when there is nothing left for this rank.
};

// Micro-batch k is samples [k M, k M + M) of the batch and runs on rank k mod `ranks`. All ranks
// get the same number of micro-batches.
std::vector<Pass> PlanPasses(int64_t batch, int64_t micro_batch, int rank, int ranks);

}  // namespace tessera
