#include "tessera/tensor/io/json.h"

#include <stdexcept>

#include "tessera/tensor/arithmetic.h"
#include "tessera/tensor/io/file.h"

namespace tessera {

namespace {

// Copying and printing a value recurse, so its depth is bounded.
bool IsNestedTooDeeply(const std::string& text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size() && depth <= 64; ++i) {
    const char character = text[i];
    if (character == '"') in_string = !in_string;
    if (in_string && character == '\\') ++i;
    if (!in_string && (character == '[' || character == '{')) ++depth;
    if (!in_string && (character == ']' || character == '}')) --depth;
  }
  return depth > 64;
}

}  // namespace

absl::StatusOr<nlohmann::json> ParseJsonObject(const std::string& text, const std::string& source) {
  if (IsNestedTooDeeply(text)) return Refusal(source, " is nested more than 64 deep");
  try {
    nlohmann::json value = nlohmann::json::parse(text);
    if (!value.is_object()) return Refusal(source, " is not a JSON object");
    return value;
  } catch (const std::exception& error) {
    const std::string message = error.what();
    const size_t code_end = message.find("] ");
    return Refusal(source, " is not valid JSON: ",
                   message.substr(code_end == std::string::npos ? 0 : code_end + 2, 200));
  }
}

std::string DumpJson(const nlohmann::json& value, int indent) {
  return value.dump(indent, ' ', false, nlohmann::json::error_handler_t::replace);
}

absl::StatusOr<nlohmann::json> ReadJsonObject(const std::filesystem::path& path) {
  TESSERA_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path, 64 * kMiB));
  return ParseJsonObject(text, path);
}

}  // namespace tessera
