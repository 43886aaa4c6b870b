#pragma once

#include <filesystem>
#include <string>

#include "nlohmann/json.hpp"
#include "tessera/tensor/status.h"

namespace tessera {

// `text` must be a JSON object, nested at most 64 deep. `source` names it in errors.
absl::StatusOr<nlohmann::json> ParseJsonObject(const std::string& text, const std::string& source);
// Bytes that are not UTF-8 are replaced. A negative `indent` gives one line.
std::string DumpJson(const nlohmann::json& value, int indent = -1);

// `ParseJsonObject` for a file of at most 64 MiB.
absl::StatusOr<nlohmann::json> ReadJsonObject(const std::filesystem::path& path);

}  // namespace tessera
