// Predicts a job's memory by dry-running the real trainer, without allocating. It uses no formulas.
#pragma once

#include <set>

#include "tessera/runtime/plan/kernel_counter.h"
#include "tessera/runtime/profile/memory_recorder.h"
#include "tessera/runtime/train/parameter_counts.h"
#include "tessera/runtime/train/trainer.h"

namespace tessera {

// A training recipe and the hardware to run it on.
struct Setting {
  Recipe recipe;
  DeviceKind kind = DeviceKind::kCpu;
  int ranks = 1;
  int replicas = 1;
  int threads = 1;
  int64_t memory_limit = 0;
  int64_t steps_done = 0;
  bool saves_in_background = false;
  bool nondeterministic = false;
  int context = 1;
  int tensor = 1;

  MeshOptions mesh() const { return {.replicas = replicas, .context = context, .tensor = tensor}; }
  int data_ranks() const { return std::max(ranks / (context * tensor), 1); }
};

// The result of one rank's dry run.
struct Plan {
  int rank = 0;
  int64_t peak_bytes = 0;
  int64_t reserved_bytes = 0;
  int64_t pinned_bytes = 0;     // Reserved by the pinned host allocator.
  int64_t save_copy_bytes = 0;  // On the host, while a background save runs.
  ParameterCounts parameters;
  Work step;
  std::map<std::string, KernelWork> kernels;  // The same step, by kernel name.
  MemoryProfile memory;
  std::set<int64_t> row_counts;  // Of the model's parameters.
  // The same for the slices that each tensor-parallel rank stores.
  std::vector<std::set<int64_t>> sliced_row_counts;
  std::vector<int64_t> used_elements;    // By tensor-parallel rank, of all split parameters.
  std::vector<uint64_t> optimizer_work;  // See `internal::WorkOfRanks`.
};

// Gives ResourceExhausted if the job exceeds its memory limit, and FailedPrecondition if the model
// reads a tensor's value.
absl::StatusOr<Plan> PlanRank(const Task& task, const Setting& setting, int rank);

// The plan of the rank with the highest peak, in which each size is the largest of any rank.
absl::StatusOr<Plan> PlanJob(const Task& task, const Setting& setting);

}  // namespace tessera
