#pragma once

#include <cstdint>

namespace tessera {

// Watches some steps of the training loop, as the profiler does. All ranks make the same calls.
class StepObserver {
 public:
  virtual ~StepObserver() = default;

  virtual void BeforeStep(int64_t step) = 0;
  // The loop queues nothing beyond this step until it has called `Finish`.
  virtual int64_t last_step() const = 0;
  // Called when `last_step` has ended, and again when the loop ends.
  virtual void Finish() = 0;
};

}  // namespace tessera
