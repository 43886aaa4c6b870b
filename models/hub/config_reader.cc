#include "tessera/models/hub/config_reader.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace tessera {

using Json = nlohmann::json;

template <typename T, typename Predicate>
T ConfigReader::Read(const std::string& key, const std::optional<T>& fallback,
                     const std::string& expected, Predicate valid) {
  const Json* value = Find(key);
  if (value != nullptr && valid(*value)) return value->get<T>();
  if (value != nullptr) {
    Require(false, absl::StrCat("\"", key, "\" is ", value->dump().substr(0, 80), ", but must be ",
                                expected));
  }
  Require(fallback.has_value(), absl::StrCat("\"", key, "\" is missing"));
  if constexpr (std::is_arithmetic_v<T>) return fallback.value_or(1);
  return fallback.value_or(T());
}

int64_t ConfigReader::Count(const std::string& key, std::optional<int64_t> fallback, int64_t most) {
  return Read(
      key, fallback, absl::StrCat("a whole number from 1 to ", most),
      [&](const Json& value) { return value.is_number_integer() && value >= 1 && value <= most; });
}

std::optional<int64_t> ConfigReader::Index(const std::string& key, int64_t count) {
  if (!Has(key)) return std::nullopt;
  const auto index =
      Read<int64_t>(key, 0, absl::StrCat("a whole number below ", count), [&](const Json& value) {
        return value.is_number_integer() && value >= -count && value < count;
      });
  return index < 0 ? index + count : index;
}

bool ConfigReader::AllAre(const std::string& key, const std::string& text) const {
  const Json* list = Find(key);
  return list == nullptr ||
         std::all_of(list->begin(), list->end(), [&](const Json& item) { return item == text; });
}

double ConfigReader::Positive(const std::string& key, std::optional<double> fallback) {
  return Read(key, fallback, "a positive number",
              [](const Json& value) { return value.is_number() && value > 0; });
}

double ConfigReader::NotNegative(const std::string& key, double fallback) {
  return Read<double>(key, fallback, "a number of at least 0",
                      [](const Json& value) { return value.is_number() && value >= 0; });
}

float ConfigReader::Probability(const std::string& key, double fallback) {
  return static_cast<float>(
      Read<double>(key, fallback, "at least 0 and below 1",
                   [](const Json& value) { return value.is_number() && value >= 0 && value < 1; }));
}

bool ConfigReader::Switch(const std::string& key, bool fallback) {
  return Read<bool>(key, fallback, "true or false",
                    [](const Json& value) { return value.is_boolean(); });
}

std::string ConfigReader::Choice(const std::string& key,
                                 std::initializer_list<const char*> choices) {
  const std::string expected = absl::StrCat("one that Tessera has: ", absl::StrJoin(choices, ", "));
  return Read<std::string>(key, *choices.begin(), expected, [&](const Json& value) {
    return std::ranges::any_of(choices, [&](const char* choice) { return value == choice; });
  });
}

void ConfigReader::Require(bool condition, const std::string& complaint) {
  if (!condition && status_.ok()) status_ = Refusal(source_, ": ", complaint);
}

const Json* ConfigReader::Find(const std::string& key) const {
  const Json* value = &values_;
  for (const std::string& part : std::vector<std::string>(absl::StrSplit(key, '.'))) {
    const auto found = value->find(part);
    if (found == value->end() || found->is_null() || *found == Json::object()) return nullptr;
    value = &*found;
  }
  return value;
}

}  // namespace tessera
