#pragma once

#include <filesystem>
#include <string>

#include "nlohmann/json.hpp"
#include "tessera/tensor/status.h"

namespace tessera {

// Of keys and values together. Each takes up to about 100 bytes once parsed.
inline constexpr int64_t kMostJsonItems = 2'000'000;

// `text` must be a JSON object, nested at most 64 deep. `source` names it in errors.
absl::StatusOr<nlohmann::json> ParseJsonObject(const std::string& text, const std::string& source,
                                               int64_t most_items = kMostJsonItems);
// Bytes that are not UTF-8 are replaced. A negative `indent` gives one line.
std::string DumpJson(const nlohmann::json& value, int indent = -1);
// Whether JSON, or TOML, can hold the text as it is.
bool IsUtf8(const std::string& text);

// `ParseJsonObject` for a file of at most 64 MiB.
absl::StatusOr<nlohmann::json> ReadJsonObject(const std::filesystem::path& path,
                                              int64_t most_items = kMostJsonItems);

}  // namespace tessera
