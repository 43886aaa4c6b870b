#include "tessera/runtime/plan/plan.h"

#include "tessera/tensor/dry_backend.h"
#include "tessera/tensor/status.h"

namespace tessera {
namespace {

// A fingerprint of the allocator. If it is equal at two points, the same allocations follow both.
std::vector<int64_t> AllocatorState(Device& device) {
  std::vector<int64_t> state = {device.memory().reserved_bytes, device.memory().peak_reserved_bytes,
                                device.host().memory().reserved_bytes};
  for (const LiveBlock& block : device.Snapshot().blocks) state.push_back(block.number);
  return state;
}

// Runs the steps and evaluations in order, skipping those that would only repeat an earlier one.
absl::Status DryRunUntilSteady(Trainer& trainer, MemoryRecorder& recorder, KernelCounter& counter,
                               int64_t steps_done, Plan& plan) {
  constexpr int kMostSteps = 12;  // For a model that keeps a tensor from each step to the next.
  Device& device = trainer.mesh().device();
  const int64_t last = trainer.recipe().schedule.steps;
  if (trainer.recipe().eval_at_start && steps_done == 0) {
    TESSERA_RETURN_IF_ERROR(trainer.Evaluate().status());
  }
  int steps_run = 0;
  for (int64_t step = std::min(steps_done + 1, last); step <= last; ++step) {
    const std::vector<int64_t> before = AllocatorState(device);
    const bool gives_up = ++steps_run >= kMostSteps;
    counter.Reset();
    recorder.BeginStep();
    TESSERA_RETURN_IF_ERROR(trainer.Stage(step));
    trainer.Queue(step);
    recorder.EndStep();
    plan.step = device.work();
    plan.kernels = counter.kernels();
    const bool steady = AllocatorState(device) == before;
    if (steady || gives_up) step = trainer.NextEvaluation(step);
    if (step > last || trainer.NextEvaluation(step) != step) continue;
    TESSERA_RETURN_IF_ERROR(trainer.Evaluate().status());
    if (gives_up || (steady && AllocatorState(device) == before)) break;
  }
  return absl::OkStatus();
}

absl::StatusOr<Plan> RunDry(const Task& task, const Setting& setting, int rank) {
  const auto device = internal::CreateDevice(
      NewDryBackend(setting.kind, setting.threads),
      {.memory_limit = setting.memory_limit, .nondeterministic = setting.nondeterministic});
  const auto recorder = std::make_shared<MemoryRecorder>(*device);
  const auto counter = std::make_shared<KernelCounter>(*device);
  device->observers().insert(device->observers().end(), {recorder, counter});
  TESSERA_ASSIGN_OR_RETURN(
      const auto mesh, Mesh::Create(World::Imagined(rank, setting.ranks), device, setting.mesh()));
  TESSERA_ASSIGN_OR_RETURN(const auto trainer, Trainer::Create(mesh, task, setting.recipe));
  trainer->on_phase = [&](const char* phase) { recorder->EnterPhase(phase); };

  Plan plan{.rank = rank};
  TESSERA_RETURN_IF_ERROR(
      DryRunUntilSteady(*trainer, *recorder, *counter, setting.steps_done, plan));
  if (setting.saves_in_background) {
    for (const StateTensor& tensor : trainer->State()) {
      if (tensor.local.primary) plan.save_copy_bytes += tensor.local.rows.bytes();
    }
  }
  plan.parameters = ParameterCounts(trainer->model());
  plan.sliced_row_counts.resize(setting.tensor);
  plan.used_elements.resize(setting.tensor);
  for (const Parameter& parameter : trainer->model().Parameters()) {
    const internal::ParameterSplit& split = internal::SplitOf(parameter);
    for (size_t i = 0; i < split.slices.size(); ++i) {
      const Shape shape = split.slices[i].Of(parameter.shape());
      plan.used_elements[i] += shape.elements();
      if (!split.overlaps) plan.sliced_row_counts[i].insert(shape[0]);
    }
    if (split.stored()) continue;
    plan.row_counts.insert(parameter.shape().rank() == 0 ? 1 : parameter.shape()[0]);
    if (!task.shard_dimension) continue;
    for (const int64_t extent : parameter.shape().extents()) plan.row_counts.insert(extent);
  }
  plan.optimizer_work = internal::WorkOfRanks(trainer->optimizer());
  plan.peak_bytes = device->memory().peak_bytes;
  plan.reserved_bytes = device->memory().peak_reserved_bytes;
  plan.pinned_bytes = device->host().memory().peak_reserved_bytes;
  plan.memory = recorder->Profile();
  return plan;
}

// Everything that can make one rank's allocations differ from another's.
std::vector<int64_t> TraitsOfRank(const Task& task, const Setting& setting, const Plan& first,
                                  int rank) {
  const Recipe& recipe = setting.recipe;
  const int64_t round = setting.data_ranks() * recipe.micro_batch;
  const auto in_last_round = [&](int64_t samples) {
    return PlanPasses((samples - 1) % round + 1, recipe.micro_batch,
                      rank / (setting.context * setting.tensor), setting.data_ranks())[0]
        .count;
  };
  const int shards = recipe.sharding.zero_stage == 0 ? 1 : setting.ranks / setting.replicas;
  std::vector<int64_t> traits = {
      rank < shards ? 1 : 0, rank < std::max(shards, setting.tensor) ? 1 : 0,
      in_last_round(recipe.batch), task.eval_data ? in_last_round(task.eval_data->size()) : 0};
  const auto add_shards = [&](const std::set<int64_t>& row_counts, int shard, int count) {
    for (const int64_t rows : row_counts) {
      const int64_t chunk = CeilDiv(rows, count);
      traits.push_back(std::clamp<int64_t>(rows - shard % count * chunk, 0, chunk));
    }
  };
  add_shards(first.row_counts, rank, shards);
  add_shards(first.sliced_row_counts[rank % setting.tensor], rank / setting.tensor,
             std::max(shards / setting.tensor, 1));
  traits.push_back(first.used_elements[rank % setting.tensor]);
  traits.push_back(rank / setting.tensor % setting.context);
  if (!first.optimizer_work.empty()) {
    traits.push_back(static_cast<int64_t>(first.optimizer_work[rank]));
  }
  return traits;
}

}  // namespace

absl::StatusOr<Plan> PlanRank(const Task& task, const Setting& setting, int rank) {
  try {
    return RunDry(task, setting, rank);
  } catch (const OutOfMemory& error) {
    return absl::ResourceExhaustedError(error.what());
  } catch (const ValueUnknown& error) {
    return absl::FailedPreconditionError(absl::StrCat("the job cannot be planned: ", error.what()));
  }
}

absl::StatusOr<Plan> PlanJob(const Task& task, const Setting& setting) {
  TESSERA_ASSIGN_OR_RETURN(Plan fullest, PlanRank(task, setting, 0));
  std::set<std::vector<int64_t>> planned = {TraitsOfRank(task, setting, fullest, 0)};
  for (int rank = 1; rank < setting.ranks; ++rank) {
    if (!planned.insert(TraitsOfRank(task, setting, fullest, rank)).second) continue;
    TESSERA_ASSIGN_OR_RETURN(Plan plan, PlanRank(task, setting, rank));
    if (plan.peak_bytes > fullest.peak_bytes) std::swap(plan, fullest);
    for (const auto size : {&Plan::reserved_bytes, &Plan::pinned_bytes, &Plan::save_copy_bytes}) {
      fullest.*size = std::max(fullest.*size, plan.*size);
    }
  }
  return fullest;
}

}  // namespace tessera
