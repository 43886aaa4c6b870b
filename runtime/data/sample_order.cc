#include "tessera/runtime/data/sample_order.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "tessera/tensor/kernels/random.h"

namespace tessera {

// A Feistel network permutes the numbers below an even power of two. Applying it again until the
// result is a sample permutes the samples.
int64_t SampleOrder::operator[](int64_t position) const {
  if (!seed_) return position % samples_;
  constexpr int kRounds = 8;
  const uint64_t key = kernels::Mix(kernels::Mix(*seed_, "shuffle"), position / samples_);
  const int half_bits = (static_cast<int>(std::bit_width(static_cast<uint64_t>(samples_))) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  uint64_t index = position % samples_;
  do {
    uint64_t left = index >> half_bits;
    uint64_t right = index & mask;
    for (int round = 0; round < kRounds; ++round) {
      left = std::exchange(right, left ^ (kernels::Mix(kernels::Mix(key, round), right) & mask));
    }
    index = left << half_bits | right;
  } while (std::cmp_greater_equal(index, samples_));
  return static_cast<int64_t>(index);
}

std::vector<Pass> PlanPasses(int64_t batch, int64_t micro_batch, int rank, int ranks) {
  std::vector<Pass> passes;
  for (int64_t round = 0; round < batch; round += ranks * micro_batch) {
    const int64_t first = round + rank * micro_batch;
    passes.push_back({first, std::clamp<int64_t>(batch - first, 0, micro_batch)});
  }
  return passes;
}

}  // namespace tessera
