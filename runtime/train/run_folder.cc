#include "tessera/runtime/train/run_folder.h"

#include <unistd.h>

#include <chrono>
#include <fstream>
#include <random>
#include <thread>

#include "tessera/runtime/checkpoint/store.h"
#include "tessera/tensor/io/disk.h"
#include "tessera/tensor/io/json.h"
#include "tessera/tensor/status.h"

namespace tessera {
namespace {

constexpr const char* kLockFile = "lock";

// A killed job's ranks may take a moment to go, and a shared file system to show a new file.
bool BecomesTrue(const std::function<bool()>& condition) {
  for (int tries = 0; tries < 60; ++tries) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  return false;
}

// How many bytes the whole lines of steps up to `last_step` take.
int64_t BytesUpTo(const std::filesystem::path& metrics, int64_t last_step) {
  std::ifstream file(metrics, std::ios::binary);
  int64_t bytes = 0;
  int64_t kept = 0;
  for (std::string line; std::getline(file, line) && !file.eof();) {
    bytes += std::ssize(line) + 1;
    auto fields = ParseJsonObject(line, "");
    if (!fields.ok() || !(*fields)["step"].is_number_integer()) continue;
    if ((*fields)["step"] > last_step) break;
    kept = bytes;
  }
  return kept;
}

}  // namespace

absl::Status RunFolder::CheckUnused(const std::filesystem::path& folder) {
  std::error_code missing;
  const bool has_steps = std::filesystem::file_size(folder / kMetrics, missing) > 0 && !missing;
  TESSERA_ASSIGN_OR_RETURN(const bool has_saved, CheckpointStore::HasAny(folder / kCheckpoints));
  if (!has_steps && !has_saved) return absl::OkStatus();
  return Refusal(folder.string(), " holds a run already; add --resume, or choose another --out");
}

absl::StatusOr<RunFolder> RunFolder::Take(World& world, const std::filesystem::path& folder) {
  RunFolder run;
  run.folder_ = folder;
  TESSERA_ASSIGN_OR_RETURN(std::string mark,
                           world.Agree(world.rank() == 0 ? run.Lock() : std::string()));
  mark = world.Broadcast("the mark in the run's folder", mark);
  const bool sees_it = BecomesTrue([&] {
    // Listing the folder makes NFS forget that a name was missing.
    std::error_code ignored;
    const std::filesystem::directory_iterator refresh(folder, ignored);
    return ReadFile(folder / kLockFile, kKiB).value_or("") == mark;
  });
  TESSERA_RETURN_IF_ERROR(world.Agree(
      sees_it ? absl::OkStatus()
              : Refusal(std::filesystem::absolute(folder).string(),
                        " is not the folder that rank 0 sees; --out must be one folder that all "
                        "ranks share")));
  return run;
}

// Returns the text that it has left in the lock file, which no other job has.
absl::StatusOr<std::string> RunFolder::Lock() {
  const std::filesystem::path path = folder_ / kLockFile;
  TESSERA_RETURN_IF_ERROR(Disk::Real().MakeFolders(folder_));
  TESSERA_ASSIGN_OR_RETURN(lock_, File::OpenForAppending(path));
  absl::StatusOr<bool> locked;
  BecomesTrue([&] { return (locked = lock_->TryLock()).value_or(true); });
  if (!locked.ok()) {
    PrintWarning(absl::StrCat(locked.status().message(), "; nothing keeps a second job out"));
  } else if (!*locked) {
    const std::string holder = ReadFile(path, kKiB).value_or("");
    return Refusal(folder_.string(), " is in use by another job (",
                   holder.substr(0, holder.find('\n')), "); end that, or choose another --out");
  }
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  std::string mark =
      absl::StrCat("process ", getpid(), " on ", host.data(), "\n", std::random_device()(), "\n");
  TESSERA_RETURN_IF_ERROR(lock_->Truncate(0));
  TESSERA_RETURN_IF_ERROR(lock_->Append(mark));
  TESSERA_RETURN_IF_ERROR(lock_->Sync());
  return mark;
}

absl::Status RunFolder::Begin(const std::string& config, int64_t steps_done) {
  if (lock_ == nullptr) return absl::OkStatus();
  TESSERA_ASSIGN_OR_RETURN(metrics_, File::OpenForAppending(folder_ / kMetrics));
  if (metrics_->size() > 0) {
    TESSERA_RETURN_IF_ERROR(metrics_->Truncate(BytesUpTo(folder_ / kMetrics, steps_done)));
  }
  // Or a report would say of this job what happened to an earlier one.
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder_, ignored)) {
    if (!entry.path().filename().string().starts_with(kOutOfMemoryPrefix)) continue;
    TESSERA_RETURN_IF_ERROR(Disk::Real().Remove(entry.path()));
  }
  return Disk::Real().Replace(folder_ / kConfig, config);
}

absl::Status RunFolder::Append(const StepMetrics& metrics) {
  return metrics_ != nullptr ? metrics_->Append(metrics.ToJson()) : absl::OkStatus();
}

absl::Status RunFolder::Sync() { return metrics_ != nullptr ? metrics_->Sync() : absl::OkStatus(); }

}  // namespace tessera
