#pragma once

#include <filesystem>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "nlohmann/json.hpp"

namespace tessera {

struct MetricsLine {
  int64_t number = 0;  // From 1.
  int64_t begin = 0;   // In bytes.
  int64_t end = 0;     // After its newline, if it has one.
  bool has_newline = false;
  // Negative if the line is damaged: not a JSON object with a step, or longer than 1 MiB.
  int64_t step = -1;
  nlohmann::json fields;
};

// Visits each line of a metrics.jsonl that is not blank. A missing file has none.
absl::Status ForEachMetricsLine(const std::filesystem::path& path,
                                absl::FunctionRef<void(const MetricsLine&)> visit);

}  // namespace tessera
