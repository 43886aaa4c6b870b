#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>

#include "tessera/runtime/optim/adamw.h"
#include "tessera/runtime/sharding.h"
#include "tessera/runtime/train/metrics.h"
#include "tessera/runtime/train/pass_runner.h"
#include "tessera/runtime/train/schedule.h"

namespace tessera {

struct Recipe {
  Schedule schedule;        // Its `steps` is the length of the run.
  int64_t batch = 1;        // Samples in a step, over all ranks.
  int64_t micro_batch = 1;  // The most in one pass of one rank.
  bool shuffle = true;
  bool recompute = false;
  int64_t eval_every = 0;    // The last step evaluates in any case.
  AdamWOptions adamw;        // The schedule overrides its learning rate.
  ShardingOptions sharding;  // Its seed is also that of shuffling and dropout.
};

// The training loop, for any model and data. It shards the model by its blocks, and stays one step
// ahead of the device: a step is queued before the report of the one before is read.
class Trainer {
 public:
  using Listener = std::function<absl::Status(const StepMetrics&)>;

  // After this many steps in a row whose gradients were not finite, the run stops.
  static constexpr int kMostSkippedSteps = 10;

  // Allocates and fills the model's state. The model and the data outlive the trainer, and
  // `eval_data` may be null. All ranks get the same status.
  static absl::StatusOr<std::unique_ptr<Trainer>> Create(std::shared_ptr<Mesh> mesh, Model& model,
                                                         const DataSource& data,
                                                         const DataSource* eval_data,
                                                         const Recipe& recipe);

  // Calls `listener` after each step. A failure may be this rank's alone, so end the job on one.
  absl::Status Run(const Listener& listener);

  Sharding& sharding() { return sharding_; }

 private:
  using Clock = std::chrono::steady_clock;
  struct QueuedStep {
    int64_t step = 0;
    StepResult result;
  };

  Trainer(std::shared_ptr<Mesh> mesh, Model& model, const DataSource& data,
          const DataSource* eval_data, const Recipe& recipe);

  QueuedStep Queue(int64_t step);
  bool EvaluatesAfter(int64_t step) const;
  absl::Status Finish(const QueuedStep& queued, const Listener& listener);

  std::shared_ptr<Mesh> mesh_;
  Model& model_;
  const DataSource* eval_data_;
  Recipe recipe_;
  int64_t tokens_per_sample_;
  PassRunner runner_;
  Sharding sharding_;
  std::optional<AdamW> optimizer_;
  Clock::time_point last_end_;
  int skipped_in_a_row_ = 0;
};

}  // namespace tessera
