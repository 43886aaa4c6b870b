#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "tessera/collectives/world.h"
#include "tessera/runtime/train/metrics.h"
#include "tessera/tensor/io/file.h"

namespace tessera {

// A run's folder, which one job holds at a time. Only rank 0's object writes anything.
class RunFolder {
 public:
  static constexpr const char* kConfig = "config.toml";
  static constexpr const char* kMetrics = "metrics.jsonl";
  static constexpr const char* kCheckpoints = "checkpoints";
  static constexpr const char* kTrace = "trace.json";
  static constexpr const char* kMemory = "memory.json";
  static constexpr const char* kOutOfMemoryPrefix = "out-of-memory-rank-";

  // Fails if the folder holds a finished step. It changes nothing.
  static absl::Status CheckUnused(const std::filesystem::path& folder);

  // Makes the folder if need be, locks it, and has all ranks prove that they see this very one.
  static absl::StatusOr<RunFolder> Take(World& world, const std::filesystem::path& folder);

  // Writes the config, and drops what an earlier job has logged beyond `steps_done`.
  absl::Status Begin(const std::string& config, int64_t steps_done);
  absl::Status Append(const StepMetrics& metrics);
  // Before a checkpoint, so that none outlives the metrics of its steps.
  absl::Status Sync();

 private:
  absl::StatusOr<std::string> Lock();

  std::filesystem::path folder_;
  std::shared_ptr<File> lock_;
  std::shared_ptr<File> metrics_;
};

}  // namespace tessera
