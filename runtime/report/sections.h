// The parts of a report, as HTML. Those that take JSON throw if it is not as Tessera writes it.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tessera/tensor/io/json.h"

namespace tessera::report {

// A table of the runs, and their curves.
absl::StatusOr<std::string> CurvesSection(const std::vector<std::string>& runs);
std::string MemorySection(const nlohmann::json& memory);
std::string OutOfMemorySection(const std::string& rank, const nlohmann::json& snapshot);
std::string TimelineSection(const nlohmann::json& trace);

}  // namespace tessera::report
