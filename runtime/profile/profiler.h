#pragma once

#include <filesystem>
#include <optional>

#include "tessera/runtime/profile/memory_recorder.h"
#include "tessera/runtime/profile/timeline.h"
#include "tessera/runtime/train/step_observer.h"
#include "tessera/runtime/train/trainer.h"

namespace tessera {

// Watches a few early steps of a run, and writes their trace and memory into its folder. Before and
// after them it costs nothing.
class Profiler : public StepObserver {
 public:
  static constexpr int64_t kSteps = 3;
  static constexpr int kMostRanks = 8;

  // `plan` is this rank's, if there is one. The trainer outlives the profiler.
  Profiler(Trainer& trainer, int64_t steps_done, std::filesystem::path folder,
           std::optional<MemoryProfile> plan);
  ~Profiler() override { Detach(); }
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  int64_t last_step() const override { return last_step_; }
  void BeforeStep(int64_t step) override;
  // All ranks call it together. It does nothing unless a step has been watched since the last call.
  // A file that cannot be written costs a warning, and not the run.
  void Finish() override;

  // On rank 0, the largest among the traced ranks, once the files are written.
  std::optional<double> exposed_communication() const { return exposed_communication_; }

 private:
  void Detach();
  absl::Status WriteFiles();

  Trainer& trainer_;
  std::filesystem::path folder_;
  std::optional<MemoryProfile> plan_;
  int64_t last_step_;
  int64_t first_step_;
  double origin_ = 0;
  std::shared_ptr<MemoryRecorder> memory_;
  std::shared_ptr<Timeline> timeline_;
  std::optional<double> exposed_communication_;
};

}  // namespace tessera
