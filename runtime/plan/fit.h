// Searches for a setting that fits.
#pragma once

#include <functional>
#include <optional>

#include "tessera/runtime/plan/plan.h"

namespace tessera {

// The micro-batch that takes a rank's `share` of samples in the fewest passes, of those that fit.
absl::StatusOr<std::optional<int64_t>> FitMicroBatch(
    int64_t share, const std::function<absl::StatusOr<bool>(int64_t)>& fits);

// What a search may change. The rest stays as the user gave it.
struct Freedom {
  bool micro_batch = true;
  bool stage = true;
  bool recompute = true;
  bool offload = true;
};

struct Fit {
  Setting setting;
  Plan plan;
};

inline constexpr int kMostRanksSearched = 4096;

// The cheapest setting in which no rank reserves more than `bytes`. It has more ranks only if it
// must, and then as few as it can.
absl::StatusOr<std::optional<Fit>> FindFit(const Task& task, const Setting& wanted, Freedom freedom,
                                           int64_t bytes);

}  // namespace tessera
