#pragma once

#include <cstdint>
#include <map>
#include <optional>

namespace tessera {

struct RandomState {
  uint64_t seed = 0;
  int64_t step = 0;
  int64_t first_sample = 0;           // Of this pass, within the step's batch over all ranks.
  std::map<uint64_t, int64_t> draws;  // So far, for each module.
};

// What an op needs to make random values that depend on nothing but the sample.
struct RandomDraw {
  uint64_t key = 0;
  int64_t first_sample = 0;
};

// Gives the forward pass on this thread its randomness. A draw is keyed by seed, step, module path,
// occurrence and sample, so it does not depend on the number of ranks or on the micro-batch.
class RandomScope {
 public:
  explicit RandomScope(RandomState state);
  ~RandomScope();
  RandomScope(const RandomScope&) = delete;
  RandomScope& operator=(const RandomScope&) = delete;

  // The current module's next. Throws outside a scope.
  static RandomDraw Draw();
  // A scope made from this repeats the draws that come next.
  static std::optional<RandomState> Snapshot();

 private:
  RandomState state_;
  RandomState* outer_;
};

}  // namespace tessera
