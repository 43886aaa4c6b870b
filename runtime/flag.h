// A setting that can come from the command line or from a TOML file, and go back into one.
#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace tessera {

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
  std::string excludes;  // The name of a flag that cannot be given with this one.
};

struct Bounds {
  double low = 0;
  double high = HUGE_VAL;
  bool low_is_allowed = true;
  bool high_is_allowed = true;
};

// Each of these stores into `target`, which outlives the flag.
Flag SwitchFlag(std::string name, std::string help, bool& target);
Flag TextFlag(std::string name, std::string placeholder, std::string help, std::string& target);
Flag FilesFlag(std::string name, std::string help, std::vector<std::string>& target);
Flag CountFlag(std::string name, std::string help, std::optional<int64_t>& target, int64_t low,
               int64_t high);
Flag NumberFlag(std::string name, std::string help, std::optional<double>& target, Bounds bounds);
// Bytes, written like 512MiB or 80GB.
Flag SizeFlag(std::string name, std::string help, std::optional<int64_t>& target);
Flag ChoiceFlag(std::string name, std::string help, std::string& target,
                std::vector<std::string> choices);

// ` (did you mean --name?)` if some flag's name is close to `unknown`, with `prefix` before the
// name.
std::string SuggestFlag(const std::vector<Flag>& flags, const std::string& unknown,
                        const char* prefix);

// One `name = value` line for each flag that is set.
std::string ToToml(const std::vector<Flag>& flags);

}  // namespace tessera
