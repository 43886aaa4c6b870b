// TensorBoard's event files, which repeat a run's metrics.jsonl. Each job writes a file of its own.
#pragma once

#include <filesystem>
#include <memory>

#include "nlohmann/json_fwd.hpp"
#include "tessera/tensor/io/file.h"

namespace tessera {

class EventFile {
 public:
  // Cuts the points of `step` and later from the files of earlier jobs, and any damaged end.
  // Returns the step after the last that they still have.
  static absl::StatusOr<int64_t> DropFrom(const std::filesystem::path& folder, int64_t step);

  // Starts a file whose points begin at `step`. A TensorBoard that is watching the folder forgets
  // those that it has read from there on.
  static absl::StatusOr<EventFile> Create(const std::filesystem::path& folder, int64_t step);

  // Writes each field of a line of metrics, other than its step, as a scalar of that name.
  absl::Status Write(int64_t step, const nlohmann::json& fields);

 private:
  std::shared_ptr<File> file_;
};

}  // namespace tessera
