#include "tessera/tensor/io/json.h"

#include <stdexcept>

#include "tessera/tensor/arithmetic.h"
#include "tessera/tensor/io/file.h"

namespace tessera {

absl::StatusOr<nlohmann::json> ParseJsonObject(const std::string& text, const std::string& source) {
  // Copying and printing a value recurse, so its depth is bounded here.
  const auto limit_depth = [](int depth, nlohmann::json::parse_event_t, const nlohmann::json&) {
    if (depth > 64) throw std::length_error("it is nested too deeply");
    return true;
  };
  try {
    nlohmann::json value = nlohmann::json::parse(text, limit_depth);
    if (!value.is_object()) return Refusal(source, " is not a JSON object");
    return value;
  } catch (const std::exception& error) {
    const std::string message = error.what();
    const size_t code_end = message.find("] ");
    return Refusal(source, " is not valid JSON: ",
                   message.substr(code_end == std::string::npos ? 0 : code_end + 2, 200));
  }
}

absl::StatusOr<nlohmann::json> ReadJsonObject(const std::filesystem::path& path) {
  TESSERA_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path, 64 * kMiB));
  return ParseJsonObject(text, path);
}

}  // namespace tessera
