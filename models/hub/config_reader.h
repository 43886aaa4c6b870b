#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>

#include "tessera/tensor/io/json.h"

namespace tessera {

// Reads the values of a config.json. For an invalid one it returns a harmless default and keeps the
// first error in `status`, so that callers need not check each read. A null or an empty object
// counts as absent.
class ConfigReader {
 public:
  ConfigReader(nlohmann::json values, std::string source)
      : values_(std::move(values)), source_(std::move(source)) {}

  // Keys may have dots, to reach into objects.
  bool Has(const std::string& key) const { return Find(key) != nullptr; }
  bool IsNull(const std::string& key) const { return values_.contains(key) && !Has(key); }
  // From 1 to `most`. With no fallback it is required.
  int64_t Count(const std::string& key, std::optional<int64_t> fallback = {},
                int64_t most = 1 << 24);
  // An index below `count`. As in Python, a negative one counts from the end.
  std::optional<int64_t> Index(const std::string& key, int64_t count);
  // Whether a list has nothing but `text` in it, or is absent.
  bool AllAre(const std::string& key, const std::string& text) const;
  double Positive(const std::string& key, std::optional<double> fallback = {});
  double NotNegative(const std::string& key, double fallback);
  float Probability(const std::string& key, double fallback);
  bool Switch(const std::string& key, bool fallback);
  // One of `choices`; the first if absent.
  std::string Choice(const std::string& key, std::initializer_list<const char*> choices);

  void Require(bool condition, const std::string& complaint);
  const absl::Status& status() const { return status_; }

 private:
  const nlohmann::json* Find(const std::string& key) const;
  template <typename T, typename Predicate>
  T Read(const std::string& key, const std::optional<T>& fallback, const std::string& expected,
         Predicate valid);

  nlohmann::json values_;
  std::string source_;
  absl::Status status_;
};

}  // namespace tessera
