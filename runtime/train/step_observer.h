#pragma once

#include <cstdint>

#include "absl/status/status.h"

namespace tessera {

// Watches some steps of the training loop, as the profiler does. All ranks make the same calls.
class StepObserver {
 public:
  virtual ~StepObserver() = default;

  virtual void BeforeStep(int64_t step) = 0;
  // The loop queues nothing beyond this step until it has called `Finish`.
  virtual int64_t last_step() const = 0;
  // Called when `last_step` has ended, and again when the loop ends.
  virtual absl::Status Finish() = 0;
};

}  // namespace tessera
