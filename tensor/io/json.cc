#include "tessera/tensor/io/json.h"

#include <stdexcept>

#include "tessera/tensor/arithmetic.h"
#include "tessera/tensor/io/file.h"

namespace tessera {

namespace {

// Copying and printing a value recurse, so its depth is bounded. Its items are, for the memory.
absl::Status CheckLimits(const std::string& text, const std::string& source, int64_t most_items) {
  int depth = 0;
  int64_t items = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char character = text[i];
    if (character == '"') in_string = !in_string;
    if (in_string && character == '\\') ++i;
    if (in_string) continue;
    const bool opens = character == '[' || character == '{';
    depth += opens ? 1 : character == ']' || character == '}' ? -1 : 0;
    if (depth > 64) return Refusal(source, " is nested more than 64 deep");
    if ((opens || character == ',' || character == ':') && ++items > most_items) {
      return Refusal(source, " has more keys and values than the limit of ", most_items);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<nlohmann::json> ParseJsonObject(const std::string& text, const std::string& source,
                                               int64_t most_items) {
  TESSERA_RETURN_IF_ERROR(CheckLimits(text, source, most_items));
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

bool IsUtf8(const std::string& text) { return nlohmann::json::parse(DumpJson(text)) == text; }

absl::StatusOr<nlohmann::json> ReadJsonObject(const std::filesystem::path& path,
                                              int64_t most_items) {
  TESSERA_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path, 64 * kMiB));
  return ParseJsonObject(text, path, most_items);
}

}  // namespace tessera
