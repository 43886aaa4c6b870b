#include "tessera/models/hub/config_reader.h"

#include <algorithm>
#include <functional>
#include <limits>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace tessera {

using Json = nlohmann::json;

namespace {

// Most such values become floats, where 0 or infinity would mean something else.
bool IsPositive(const Json& value) {
  return value.is_number() && value >= std::numeric_limits<float>::min() &&
         value <= std::numeric_limits<float>::max();
}

bool IsAmong(const Json& value, const std::vector<std::string>& choices) {
  return std::ranges::any_of(choices, [&](const std::string& choice) { return value == choice; });
}

}  // namespace

void ConfigReader::SetDefaults(const Json::object_t& defaults) {
  for (const auto& [key, value] : defaults) {
    if (values_.emplace(key, value).second) defaulted_.insert(key);
  }
}

bool ConfigReader::MergeInto(const std::string& into, const std::string& from) {
  if (Members(into).empty() || Members(from).empty()) return false;
  values_[Json::json_pointer("/" + absl::StrReplaceAll(into, {{".", "/"}}))].update(*Find(from));
  return true;
}

template <typename Predicate>
const Json* ConfigReader::FindValid(const std::string& key, const std::string& expected,
                                    Predicate valid) {
  const Json* value = Find(key);
  if (value == nullptr || valid(*value)) return value;
  const std::string text = value->dump();
  Require(false,
          absl::StrCat("\"", key, "\" is ", text.substr(0, 80), text.size() > 80 ? "..." : "",
                       defaulted_.contains(key) ? " by default" : "", ", but must be ", expected));
  return nullptr;
}

template <typename T, typename Predicate>
T ConfigReader::Read(const std::string& key, const std::optional<T>& fallback,
                     const std::string& expected, Predicate valid) {
  if (const Json* value = FindValid(key, expected, valid)) return value->get<T>();
  Require(fallback.has_value(), absl::StrCat("\"", key, "\" is missing"));
  if constexpr (std::is_arithmetic_v<T>) return fallback.value_or(1);
  return fallback.value_or(T());
}

int64_t ConfigReader::Count(const std::string& key, std::optional<int64_t> fallback, int64_t most) {
  return Read(
      key, fallback, absl::StrCat("a whole number from 1 to ", most),
      [&](const Json& value) { return value.is_number_integer() && value >= 1 && value <= most; });
}

int64_t ConfigReader::Integer(const std::string& key, int64_t fallback) {
  return Read<int64_t>(key, fallback, "a whole number",
                       [](const Json& value) { return value.is_number_integer(); });
}

std::optional<int64_t> ConfigReader::Index(const std::string& key, int64_t count) {
  if (!Has(key)) return std::nullopt;
  const auto index =
      Read<int64_t>(key, 0, absl::StrCat("a whole number below ", count), [&](const Json& value) {
        return value.is_number_integer() && value >= -count && value < count;
      });
  return index < 0 ? index + count : index;
}

double ConfigReader::Positive(const std::string& key, std::optional<double> fallback) {
  return Read(key, fallback, "a positive number in fp32's range", IsPositive);
}

double ConfigReader::NotNegative(const std::string& key, double fallback) {
  return Read<double>(key, fallback, "a number of at least 0",
                      [](const Json& value) { return value.is_number() && value >= 0; });
}

float ConfigReader::Probability(const std::string& key, double fallback) {
  return dropout_.value_or(static_cast<float>(Read<double>(
      key, fallback, "at least 0 and below 1",
      [](const Json& value) { return value.is_number() && value >= 0 && value < 1; })));
}

bool ConfigReader::Switch(const std::string& key, bool fallback) {
  return Read<bool>(key, fallback, "true or false",
                    [](const Json& value) { return value.is_boolean(); });
}

std::string ConfigReader::Choice(const std::string& key, const std::vector<std::string>& choices) {
  const std::string expected = absl::StrCat("one that Tessera has: ", absl::StrJoin(choices, ", "));
  return Read<std::string>(key, choices.front(), expected,
                           [&](const Json& value) { return IsAmong(value, choices); });
}

std::vector<double> ConfigReader::Positives(const std::string& key, size_t count) {
  auto items = Read<std::vector<double>>(
      key, {}, absl::StrCat("a list of ", count, " positive numbers"), [&](const Json& list) {
        return list.is_array() && list.size() == count &&
               std::all_of(list.begin(), list.end(), IsPositive);
      });
  items.resize(count, 1);
  return items;
}

std::vector<std::string> ConfigReader::Choices(const std::string& key, size_t count,
                                               const std::vector<std::string>& choices) {
  const auto is_choice = [&](const Json& item) { return IsAmong(item, choices); };
  auto items = Read<std::vector<std::string>>(
      key, {}, absl::StrCat("a list of ", count, ", each ", absl::StrJoin(choices, " or ")),
      [&](const Json& list) {
        return list.is_array() && list.size() == count &&
               std::all_of(list.begin(), list.end(), is_choice);
      });
  items.resize(count, choices.front());
  return items;
}

std::vector<int> ConfigReader::Bits(const std::string& key, size_t count) {
  const auto is_bit = [](const Json& item) { return item.is_boolean() || item == 0 || item == 1; };
  auto items = Read<std::vector<int>>(key, {}, absl::StrCat("a list of ", count, ", each 0 or 1"),
                                      [&](const Json& list) {
                                        return list.is_array() && list.size() >= count &&
                                               std::all_of(list.begin(), list.end(), is_bit);
                                      });
  items.resize(count);
  return items;
}

std::vector<int64_t> ConfigReader::Integers(const std::string& key) {
  return Read<std::vector<int64_t>>(
      key, std::vector<int64_t>(), "a list of whole numbers", [](const Json& list) {
        return list.is_array() &&
               std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_number_integer));
      });
}

bool ConfigReader::AllAre(const std::string& key, const std::string& text) const {
  const Json* list = Find(key);
  return list == nullptr ||
         std::all_of(list->begin(), list->end(), [&](const Json& item) { return item == text; });
}

std::vector<std::string> ConfigReader::Members(const std::string& key) {
  std::vector<std::string> names;
  if (const Json* object = FindValid(key, "an object", std::mem_fn(&Json::is_object))) {
    for (const auto& item : object->items()) names.push_back(item.key());
  }
  return names;
}

void ConfigReader::Require(bool condition, const std::string& complaint) {
  if (!condition && status_.ok()) status_ = Refusal(source_, ": ", complaint);
}

const Json* ConfigReader::Locate(const std::string& key) const {
  const Json* value = &values_;
  for (const std::string& part : std::vector<std::string>(absl::StrSplit(key, '.'))) {
    const auto found = value->find(part);
    if (found == value->end()) return nullptr;
    value = &*found;
  }
  return value;
}

const Json* ConfigReader::Find(const std::string& key) const {
  const Json* value = Locate(key);
  return value == nullptr || value->is_null() || *value == Json::object() ? nullptr : value;
}

}  // namespace tessera
