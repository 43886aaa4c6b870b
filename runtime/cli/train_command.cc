#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tessera/runtime/cli/commands.h"
#include "tessera/runtime/cli/config_file.h"
#include "tessera/runtime/cli/parse.h"
#include "tessera/runtime/cli/run_record.h"
#include "tessera/runtime/cli/stop_request.h"
#include "tessera/runtime/cli/train_flags.h"
#include "tessera/runtime/plan/admission.h"
#include "tessera/runtime/profile/memory_json.h"
#include "tessera/runtime/profile/profiler.h"
#include "tessera/runtime/train/loop.h"
#include "tessera/runtime/train/progress.h"
#include "tessera/runtime/train/run_folder.h"
#include "tessera/runtime/train/terminal.h"
#include "tessera/tensor/allocator.h"
#include "tessera/tensor/backend.h"

namespace tessera {
namespace {

class TrainJob {
 public:
  explicit TrainJob(const Invocation& invocation)
      : invocation_(invocation), world_(*invocation.world) {}

  // Returns the help text if that was asked for.
  absl::StatusOr<std::string> ReadFlags() {
    TESSERA_ASSIGN_OR_RETURN(const auto flags, flags_.After(invocation_.application.flags));
    TESSERA_ASSIGN_OR_RETURN(
        Parsed parsed, ParseArguments({invocation_.name,
                                       "Trains, sharded over the ranks that mpirun starts.", flags},
                                      invocation_.arguments));
    TESSERA_RETURN_IF_ERROR(flags_.Inherit(flags, parsed.given, world_.size()));
    may_split_ = flags_.MaySplit();
    return parsed.help;
  }

  // Everything that can refuse the job.
  absl::Status Prepare() {
    world_.set_timeout(flags_.timeout);
    std::vector<Flag> shared = StoredFlags();
    // Hosts may differ in their cores.
    std::erase_if(shared, [](const Flag& flag) { return flag.name == "threads"; });
    TESSERA_RETURN_IF_ERROR(world_.RequireSame(
        "their flags", ToToml(shared) + (flags_.resume ? "resume = true" : "resume = false")));
    TESSERA_ASSIGN_OR_RETURN(task_,
                             world_.Agree(OpenTask(invocation_.application, Purpose::kTrain)));
    TESSERA_RETURN_IF_ERROR(world_.RequireSame(
        "the data",
        absl::StrCat(task_.data->size(), " samples to train on\n",
                     task_.eval_data ? task_.eval_data->size() : 0, " to evaluate on")));
    TESSERA_RETURN_IF_ERROR(CheckFolderIsFree());
    TESSERA_ASSIGN_OR_RETURN(placement_, OpenDevice(world_, flags_.ToPlacement()));
    TESSERA_RETURN_IF_ERROR(flags_.Resolve(task_, device().kind(), world_.size()));
    TESSERA_ASSIGN_OR_RETURN(const auto mesh, Mesh::Create(invocation_.world, placement_.device,
                                                           {static_cast<int>(flags_.replicas)}));
    const int64_t reserve = flags_.reserve.value_or(DefaultReserve(device().kind()));
    const AllocatorLimit limit =
        LimitOfAllocator(device(), reserve, flags_.memory_limit.value_or(0));
    internal::AllocatorOf(device()).set_limit(limit.bytes);
    if (!flags_.no_plan) TESSERA_RETURN_IF_ERROR(CheckThatItFits(limit, reserve));
    TESSERA_ASSIGN_OR_RETURN(
        record_, world_.Agree(leads() ? DescribeRun(task_, StoredFlags()) : RunRecord()));

    TESSERA_ASSIGN_OR_RETURN(folder_, RunFolder::Take(world_, flags_.out));
    TESSERA_RETURN_IF_ERROR(CheckFolderIsFree());  // Its last holder may have just ended.
    store_.emplace(world_, PathOf(RunFolder::kCheckpoints), flags_.keep);
    Recipe recipe = CurrentSetting().recipe;
    TESSERA_ASSIGN_OR_RETURN(
        const bool has_saved,
        world_.Agree(CheckpointStore::HasAny(PathOf(RunFolder::kCheckpoints))));
    recipe.resumes =
        !world_.Broadcast("whether there is a checkpoint", has_saved ? "yes" : "").empty();
    TESSERA_ASSIGN_OR_RETURN(trainer_, Trainer::Create(mesh, task_, recipe));
    if (const absl::Status status =
            CheckSavable(world_, {.tensors = trainer_->State(), .files = task_.files});
        !status.ok()) {
      return Refusal("the run could not be saved: ", status.message());
    }
    if (recipe.resumes) TESSERA_RETURN_IF_ERROR(Resume());
    return world_.Agree(folder_.Begin(ToToml(StoredFlags()), steps_done_));
  }

  absl::StatusOr<int> Run() {
    if (leads()) Print(Introduction());
    std::optional<Profiler> profiler;
    if (flags_.profile) {
      profiler.emplace(*trainer_, steps_done_, flags_.out,
                       plan_ ? std::optional(plan_->memory) : std::nullopt);
    }
    ProgressView view(*flags_.steps);
    const int columns = leads() ? TerminalColumns() : 0;
    const LoopOptions options{.steps_done = steps_done_,
                              .report =
                                  [&](const StepMetrics& metrics) {
                                    if (metrics.step == steps_done_ + 1) ReportKernels();
                                    if (leads()) Print(view.Update(metrics, columns));
                                    return folder_.Append(metrics);
                                  },
                              .wants_to_stop =
                                  [&] {
                                    return StopWasSignalled() ||
                                           SecondsSinceStart() >=
                                               flags_.time_limit.value_or(HUGE_VAL);
                                  },
                              .store = &*store_,
                              .save_every = flags_.save_every.value_or(0),
                              .saves_last_step = !flags_.no_save,
                              .saves_in_background = !flags_.sync_save,
                              .prepare_save =
                                  [&](int64_t step, TrainingState& state) {
                                    state.files = task_.files;
                                    state.notes = record_;
                                    state.notes["step"] = absl::StrCat(step);
                                    state.notes["samples_seen"] = absl::StrCat(step * flags_.batch);
                                    return folder_.Sync();
                                  },
                              .observer = profiler ? &*profiler : nullptr};
    TESSERA_ASSIGN_OR_RETURN(const int64_t step, RunLoop(*trainer_, options));
    if (leads())
      Print(Conclusion(step, profiler ? profiler->exposed_communication() : std::nullopt));
    return step < *flags_.steps ? kExitStopped : 0;
  }

  // Returns the message for the user.
  std::string LeaveSnapshot(const OutOfMemory& error) const {
    const auto path = PathOf(absl::StrCat(RunFolder::kOutOfMemoryPrefix, world_.rank(), ".json"));
    const std::string message = error.what();
    const nlohmann::json snapshot = {{"version", 1},
                                     {"message", message.substr(0, message.find('\n'))},
                                     {"memory", ToJson(error.snapshot())}};
    absl::Status status = Disk::Real().MakeFolders(flags_.out);
    if (status.ok()) status = Disk::Real().Replace(path, DumpJson(snapshot, 1) + "\n");
    return absl::StrCat(message, "\n  ", kWaysToNeedLess, "\n  ",
                        status.ok() ? "tessera report draws the snapshot in " + path.string()
                                    : std::string(status.message()));
  }

 private:
  bool leads() const { return world_.rank() == 0; }
  Device& device() const { return *placement_.device; }
  std::filesystem::path PathOf(const std::string& name) const {
    return std::filesystem::path(flags_.out) / name;
  }
  Setting CurrentSetting() const { return flags_.ToSetting(device().traits(), world_.size()); }

  // Those that go into config.toml, which also serves to start the same run afresh.
  std::vector<Flag> StoredFlags() {
    std::vector<Flag> flags = *flags_.After(invocation_.application.flags);
    std::erase_if(flags, [](const Flag& flag) { return flag.name == "resume"; });
    return flags;
  }

  absl::Status CheckFolderIsFree() const {
    return world_.Agree(flags_.resume ? absl::OkStatus() : RunFolder::CheckUnused(flags_.out));
  }

  absl::Status CheckThatItFits(const AllocatorLimit& limit, int64_t reserve) {
    TESSERA_ASSIGN_OR_RETURN(Admission admission, Admit(world_, placement_, task_, CurrentSetting(),
                                                        limit, reserve, may_split_));
    if (leads() && !admission.warning.empty()) PrintWarning(admission.warning);
    flags_.micro_batch = admission.micro_batch;
    plan_ = std::move(admission.plan);
    return absl::OkStatus();
  }

  absl::Status Resume() {
    const std::vector<Flag> flags = StoredFlags();
    const auto accept = [&](const RunRecord& saved) -> absl::Status {
      changes_ = ChangedFlags(saved, flags);
      const auto step = saved.find("step");
      if (step != saved.end() && std::atoll(step->second.c_str()) > *flags_.steps) {
        return Refusal("the run is at step ", step->second, " already, beyond --steps ",
                       *flags_.steps, ", which is the total");
      }
      return leads() ? CheckSameRun(saved, record_, flags) : absl::OkStatus();
    };
    TESSERA_ASSIGN_OR_RETURN(const auto resumed, store_->Resume(trainer_->State(), accept));
    if (leads()) std::ranges::for_each(resumed.warnings, PrintWarning);
    steps_done_ = resumed.step;
    return absl::OkStatus();
  }

  std::string Introduction() const {
    double parameters = 0;
    for (const Parameter& parameter : trainer_->model().Parameters()) {
      parameters += static_cast<double>(parameter.shape().elements());
    }
    const auto samples = static_cast<double>(task_.data->size());
    std::string text = absl::StrFormat(
        "model    %s%s parameters\n"
        "data     %s samples of %d; %d steps of %d make %.3g epochs\n"
        "device   %d %s on %s, %s, ZeRO stage %d, micro-batch %d%s\n",
        task_.description.empty() ? "" : task_.description + ", ", FormatCount(parameters),
        FormatCount(samples), trainer_->tokens_per_step() / flags_.batch, *flags_.steps,
        flags_.batch, static_cast<double>(*flags_.steps * flags_.batch) / samples, world_.size(),
        world_.size() == 1 ? "rank" : "ranks, each", device().Describe(), flags_.dtype,
        flags_.zero_stage, *flags_.micro_batch,
        flags_.nondeterministic ? ", nondeterministic" : "");
    if (!placement_.why_not_cuda.empty()) {
      absl::StrAppend(&text, "         not on CUDA: ", placement_.why_not_cuda, "\n");
    }
    if (plan_) {
      absl::StrAppend(&text, "plan     ", FormatBytes(plan_->peak_bytes), " at the peak and ",
                      FormatBytes(plan_->reserved_bytes), " reserved on rank 0\n");
    }
    if (steps_done_ > 0) {
      absl::StrAppend(&text, "resumed  from ", store_->PathOf(steps_done_).string(),
                      changes_.empty() ? "" : ", with ", changes_, "\n");
    } else if (flags_.resume) {
      absl::StrAppend(&text, "resumed  from the start, since nothing has been saved\n");
    }
    return text;
  }

  // Known once the first step is queued, when the libraries have been asked and checked.
  void ReportKernels() const {
    const std::string own = absl::StrJoin(internal::BackendOf(device()).DescribeKernels(), "\n");
    std::set<std::string> said;
    const std::vector<std::string> ranks = world_.Gather("their kernels", own);
    for (size_t rank = 0; rank < ranks.size(); ++rank) {
      for (const auto sentence : absl::StrSplit(ranks[rank], '\n', absl::SkipEmpty())) {
        if (!said.emplace(sentence).second) continue;
        if (rank == 0) {
          Print(absl::StrCat(said.size() == 1 ? "kernels  " : "         ", sentence, "\n"));
        } else {
          PrintWarning(absl::StrCat("rank ", rank, " differs from rank 0: ", sentence,
                                    flags_.reproducible ? "; the run is not reproducible" : ""));
        }
      }
    }
  }

  std::string TakenOutsideTheAllocator() const {
    const auto gpu = internal::BackendOf(device()).QueryOwnMemory();
    const int64_t outside = gpu ? gpu->bytes - device().memory().reserved_bytes
                                : MaxRssBytes() - device().memory().peak_reserved_bytes -
                                      device().host().memory().peak_reserved_bytes;
    return absl::StrCat("rank 0 took ", FormatBytes(std::max<int64_t>(outside, 0)),
                        " outside its allocator",
                        gpu && !gpu->includes_context
                            ? ", and its CUDA context, which the driver does not show here"
                            : "");
  }

  std::string Conclusion(int64_t step, std::optional<double> exposed_communication) const {
    if (step == steps_done_) return "done     the run has all its steps; raise --steps for more\n";
    std::string text = absl::StrCat("reserve  ", TakenOutsideTheAllocator(), "\nmetrics  ",
                                    PathOf(RunFolder::kMetrics).string(), "\n");
    if (exposed_communication) {
      absl::StrAppendFormat(&text, "profile  %s; %.0f%% of communication was not hidden\n",
                            PathOf(RunFolder::kTrace).string(), 100 * *exposed_communication);
    }
    if (step < *flags_.steps) {
      absl::StrAppend(&text, "stopped  and saved at step ", step, "; go on with ", invocation_.name,
                      " --resume --out ", flags_.out, "\n");
    } else if (!flags_.no_save) {
      absl::StrAppend(&text, "saved    ", store_->PathOf(step).string(), "\n");
    }
    return text;
  }

  const Invocation& invocation_;
  World& world_;
  TrainFlags flags_;
  bool may_split_ = false;
  Task task_;
  Placement placement_;
  std::optional<Plan> plan_;
  RunRecord record_;  // On rank 0.
  RunFolder folder_;
  std::unique_ptr<Trainer> trainer_;
  std::optional<CheckpointStore> store_;
  int64_t steps_done_ = 0;
  std::string changes_;
};

}  // namespace

absl::StatusOr<int> TrainCommand(const Invocation& invocation) {
  World& world = *invocation.world;
  // Failures are caught while the job still stands: taking it down would wait for the other ranks.
  TrainJob job(invocation);
  try {
    TESSERA_ASSIGN_OR_RETURN(const std::string help, world.Agree(job.ReadFlags()));
    if (!help.empty()) {
      if (world.rank() == 0) Print(help);
      return 0;
    }
    TESSERA_RETURN_IF_ERROR(job.Prepare());
    absl::StatusOr<int> status = job.Run();
    if (status.ok()) return status;
    world.Fail(std::string(status.status().message()));
  } catch (const OutOfMemory& error) {
    world.Fail(job.LeaveSnapshot(error));
  } catch (const std::exception& error) {
    world.Fail(error.what());
  }
}

}  // namespace tessera
