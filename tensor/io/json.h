#pragma once

#include <filesystem>
#include <string>

#include "nlohmann/json.hpp"
#include "tessera/tensor/status.h"

namespace tessera {

// `text` must be a JSON object, nested at most 64 deep. `source` names it in errors.
absl::StatusOr<nlohmann::json> ParseJsonObject(const std::string& text, const std::string& source);
// The same for a file of at most 64 MiB.
absl::StatusOr<nlohmann::json> ReadJsonObject(const std::filesystem::path& path);

}  // namespace tessera
