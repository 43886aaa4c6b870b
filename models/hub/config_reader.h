#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tessera/tensor/io/json.h"

namespace tessera {

// Reads the values of a config.json. For an invalid one it returns a harmless default and keeps the
// first error in `status`, so that callers need not check each read. A null or an empty object
// counts as absent. Keys may have dots, to reach into objects.
class ConfigReader {
 public:
  template <typename T>
  using Table = std::vector<std::pair<std::string, T>>;

  // `dropout` overrides every probability.
  ConfigReader(nlohmann::json values, std::string source, std::optional<float> dropout)
      : values_(std::move(values)), source_(std::move(source)), dropout_(dropout) {}

  // Gives values to the keys that the file lacks. As in transformers, a null stays a null.
  void SetDefaults(const nlohmann::json::object_t& defaults);

  // If the file has both objects, the members of `from` replace those of `into`, as `dict.update`
  // does. Returns whether it has.
  bool MergeInto(const std::string& into, const std::string& from);

  bool Has(const std::string& key) const { return Find(key) != nullptr; }
  bool IsNull(const std::string& key) const { return Locate(key) != nullptr && !Has(key); }
  // From 1 to `most`. With no fallback it is required.
  int64_t Count(const std::string& key, std::optional<int64_t> fallback = {},
                int64_t most = 1 << 24);
  int64_t Integer(const std::string& key, int64_t fallback);
  // An index below `count`. As in Python, a negative one counts from the end.
  std::optional<int64_t> Index(const std::string& key, int64_t count);
  double Positive(const std::string& key, std::optional<double> fallback = {});
  double NotNegative(const std::string& key, double fallback);
  float Probability(const std::string& key, double fallback);
  bool Switch(const std::string& key, bool fallback);
  // One of `choices`; the first if absent.
  std::string Choice(const std::string& key, const std::vector<std::string>& choices);
  // The same among a table's names. Returns the value beside the name.
  template <typename T>
  T Lookup(const std::string& key, const Table<T>& table) {
    std::vector<std::string> names;
    names.reserve(table.size());
    for (const auto& row : table) names.push_back(row.first);
    return table[std::ranges::find(names, Choice(key, names)) - names.begin()].second;
  }

  // These lists are required, and the results always have `count` items.
  std::vector<double> Positives(const std::string& key, size_t count);
  std::vector<std::string> Choices(const std::string& key, size_t count,
                                   const std::vector<std::string>& choices);
  // Of 0 and 1. The file may have more.
  std::vector<int> Bits(const std::string& key, size_t count);
  // Of any length; empty if it is absent.
  std::vector<int64_t> Integers(const std::string& key);
  // Whether a list has nothing but `text` in it, or is absent.
  bool AllAre(const std::string& key, const std::string& text) const;
  // The keys of an object; none if it is absent.
  std::vector<std::string> Members(const std::string& key);

  void Require(bool condition, const std::string& complaint);
  const absl::Status& status() const { return status_; }

 private:
  // Finds a null too.
  const nlohmann::json* Locate(const std::string& key) const;
  const nlohmann::json* Find(const std::string& key) const;
  // The value, or null if it is absent or invalid.
  template <typename Predicate>
  const nlohmann::json* FindValid(const std::string& key, const std::string& expected,
                                  Predicate valid);
  template <typename T, typename Predicate>
  T Read(const std::string& key, const std::optional<T>& fallback, const std::string& expected,
         Predicate valid);

  nlohmann::json values_;
  std::string source_;
  std::optional<float> dropout_;
  std::set<std::string> defaulted_;
  absl::Status status_;
};

}  // namespace tessera
