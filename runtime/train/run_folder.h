#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "tessera/runtime/train/metrics.h"
#include "tessera/tensor/io/file.h"

namespace tessera {

// The files of a run: config.toml and metrics.jsonl. One rank writes them.
class RunFolder {
 public:
  // Fails if the folder holds a finished step. It changes nothing.
  static absl::Status CheckUnused(const std::filesystem::path& folder);
  static absl::StatusOr<RunFolder> Create(const std::filesystem::path& folder,
                                          const std::string& config);

  absl::Status Append(const StepMetrics& metrics) { return metrics_->Append(metrics.ToJson()); }
  const std::string& metrics_path() const { return metrics_->name(); }

 private:
  std::shared_ptr<File> metrics_;
};

}  // namespace tessera
