#pragma once

#include <cstdint>
#include <map>
#include <optional>

namespace tessera {

struct RandomState {
  uint64_t seed = 0;
  int64_t step = 0;
  int64_t first_sample = 0;           // This micro-batch's offset in the global batch.
  std::map<uint64_t, int64_t> draws;  // The number of draws so far, by module.
};

// The key and offset from which an op generates each sample's random values, on any rank.
struct RandomDraw {
  uint64_t key = 0;
  int64_t first_sample = 0;
};

// The random state of the forward pass on this thread. A draw is keyed by seed, step, module path,
// occurrence and sample, so it does not depend on the number of ranks or on the micro-batch size.
class RandomScope {
 public:
  explicit RandomScope(RandomState state);
  ~RandomScope();
  RandomScope(const RandomScope&) = delete;
  RandomScope& operator=(const RandomScope&) = delete;

  // The current module's next draw. Throws outside a scope.
  static RandomDraw Draw();
  // A scope made from this repeats the draws that come next.
  static std::optional<RandomState> Snapshot();

 private:
  RandomState state_;
  RandomState* outer_;
};

}  // namespace tessera
