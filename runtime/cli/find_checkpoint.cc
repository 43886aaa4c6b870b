#include "tessera/runtime/cli/find_checkpoint.h"

#include "tessera/runtime/checkpoint/store.h"
#include "tessera/runtime/train/run_folder.h"

namespace tessera {
namespace {

constexpr int kMostTries = 100;

}  // namespace

absl::StatusOr<std::vector<std::filesystem::path>> CheckpointsAt(
    const std::filesystem::path& path) {
  std::vector<std::filesystem::path> found;
  for (const auto& folder : {path / RunFolder::kCheckpoints, path}) {
    for (const auto& [step, checkpoint] : CheckpointStore::List(folder))
      found.push_back(checkpoint);
  }
  std::error_code missing;
  if (found.empty() && std::filesystem::exists(path / RunFolder::kMetrics, missing)) {
    return Refusal("the run in ", path.string(), " has no checkpoint");
  }
  if (found.empty()) found.push_back(path);
  return found;
}

absl::StatusOr<CheckpointReader> OpenAndHold(const std::filesystem::path& path) {
  TESSERA_ASSIGN_OR_RETURN(CheckpointReader reader, CheckpointReader::Open(path));
  TESSERA_RETURN_IF_ERROR(reader.HoldFiles());
  return reader;
}

bool WasPruned(const std::filesystem::path& checkpoint, const std::filesystem::path& where) {
  std::error_code ignored;
  return checkpoint != where &&
         !std::filesystem::exists(std::filesystem::symlink_status(checkpoint, ignored));
}

absl::Status WithCheckpoints(
    const std::filesystem::path& where,
    const std::function<absl::Status(const std::vector<std::filesystem::path>&)>& use) {
  for (int tries = 1;; ++tries) {
    TESSERA_ASSIGN_OR_RETURN(const auto checkpoints, CheckpointsAt(where));
    absl::Status status = use(checkpoints);
    if (status.ok() || !WasPruned(checkpoints.back(), where) || tries == kMostTries) return status;
  }
}

absl::StatusOr<std::pair<std::filesystem::path, CheckpointReader>> OpenBest(
    const std::filesystem::path& run) {
  for (int tries = 1;; ++tries) {
    TESSERA_ASSIGN_OR_RETURN(const auto best, RunFolder::FindBest(run));
    if (best.saved.step == 0) {
      return Refusal("--best needs a run in which some checkpoint was evaluated, and ",
                     run.string(), " is not one; train with --eval-data and --keep-best");
    }
    const auto path = CheckpointStore::PathIn(run / RunFolder::kCheckpoints, best.saved.step);
    absl::StatusOr<CheckpointReader> reader = OpenAndHold(path);
    if (!reader.ok() && WasPruned(path, run) && tries < kMostTries) continue;
    TESSERA_RETURN_IF_ERROR(reader.status());
    if (best.any.loss < best.saved.loss) {
      PrintWarning(
          best.any.step == 0
              ? "the model had a lower eval_loss before training than at any checkpoint"
              : absl::StrCat("step ", best.any.step, " had a lower eval_loss, but has no ",
                             "checkpoint; it is still being saved, or --keep-best was off"));
    }
    return std::pair(path, *std::move(reader));
  }
}

}  // namespace tessera
