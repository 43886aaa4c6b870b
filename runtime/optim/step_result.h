#pragma once

#include <map>
#include <memory>
#include <string>

namespace tessera {
namespace internal {
class StepReadback;
}

// The same on all ranks.
struct StepReport {
  double loss = 0;           // The mean over all ranks and micro-batches.
  double weight = 0;         // By which it was divided.
  double gradient_norm = 0;  // Before clipping.
  // False if the weight was zero, or the loss or the norm not finite. Nothing has changed then.
  bool applied = false;
  std::map<std::string, double> metrics;  // The losses' own, divided by the same weight.
};

// A step that the device may still be working on. Ignoring it costs nothing.
class StepResult {
 public:
  // Blocks until the step has ended. To keep a GPU busy, queue the next step first.
  const StepReport& Wait() const;

 private:
  friend class internal::StepReadback;
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace tessera
