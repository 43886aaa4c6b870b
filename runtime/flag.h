#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace tessera {

// A setting that can come from the command line or from a TOML file, and go back into one.
struct Flag {
  enum class Arity : uint8_t { kSwitch, kOne, kMany };

  std::string name;  // Without the dashes.
  std::string placeholder;
  std::string help;
  Arity arity = Arity::kOne;
  // Takes one value as text. If that is no good, it returns what the value must be, and else "".
  std::function<std::string(const std::string&)> set;
  // The value in TOML, or "" if it is unset.
  std::function<std::string()> show;
  std::string excludes;     // The name of a flag that cannot be given with this one.
  bool may_change = false;  // When a run is resumed.
};

struct Bounds {
  double low = 0;
  double high = HUGE_VAL;
  bool low_is_allowed = true;
  bool high_is_allowed = true;
};

// Each of these stores into `target`, which outlives the flag. Its value until then is the default.
Flag SwitchFlag(std::string name, std::string help, bool& target);
Flag TextFlag(std::string name, std::string placeholder, std::string help, std::string& target);
Flag ChoiceFlag(std::string name, std::string help, std::string& target,
                std::vector<std::string> choices);
// Paths are shown in full, so that a run's config serves from any folder.
Flag FilesFlag(std::string name, std::string help, std::vector<std::string>& target);
Flag CountFlag(std::string name, std::string help, int64_t& target, int64_t low = 0,
               int64_t high = INT64_MAX);
Flag CountFlag(std::string name, std::string help, std::optional<int64_t>& target, int64_t low = 0,
               int64_t high = INT64_MAX);
Flag NumberFlag(std::string name, std::string help, double& target, Bounds bounds = {});
Flag NumberFlag(std::string name, std::string help, std::optional<double>& target,
                Bounds bounds = {});
// Bytes, written like 512MiB or 80GB.
Flag SizeFlag(std::string name, std::string help, std::optional<int64_t>& target);
// Seconds, written like 90, 1h30m, 01:30:00 or 2-12:00:00.
Flag DurationFlag(std::string name, std::string help, std::optional<double>& target);

// For a flag's `show`.
std::string TomlString(const std::string& text);
std::string AbsolutePath(const std::string& path);

}  // namespace tessera
