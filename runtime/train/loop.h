#pragma once

#include "tessera/runtime/checkpoint/store.h"
#include "tessera/runtime/train/metrics.h"
#include "tessera/runtime/train/step_observer.h"
#include "tessera/runtime/train/trainer.h"

namespace tessera {

// After this many steps in a row whose loss or gradients were not finite, a run stops.
inline constexpr int kMostSkippedSteps = 10;

struct LoopOptions {
  int64_t steps_done = 0;
  std::function<absl::Status(const StepMetrics&)> report;
  // Asked after every step. If it is true on any rank, all ranks save and stop.
  std::function<bool()> wants_to_stop = [] { return false; };
  // An evaluation may go on for this long after that, which leaves time for the save.
  double evaluation_grace_seconds = 20;

  CheckpointStore* store = nullptr;  // Without one, nothing is saved.
  int64_t save_every = 0;
  bool saves_last_step = true;
  bool saves_in_background = true;
  // Adds what the trainer does not know of to the state after a step.
  std::function<absl::Status(int64_t step, TrainingState&)> prepare_save;

  StepObserver* observer = nullptr;
};

// Runs the steps that are left, and returns the last that it finished. On a GPU it stays one step
// ahead: a step is queued before the report of the one before is read. A failure may be this rank's
// alone, so end the job on one.
absl::StatusOr<int64_t> RunLoop(Trainer& trainer, const LoopOptions& options);

}  // namespace tessera
