#include "tessera/runtime/flag.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <sstream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tessera/runtime/train/metrics.h"
#include "tessera/tensor/io/json.h"
#include "toml++/toml.h"

namespace tessera {
namespace {

// Also takes 1e4, which is how people write large counts.
std::optional<int64_t> ParseCount(const std::string& text) {
  int64_t count = 0;
  if (absl::SimpleAtoi(text, &count)) return count;
  double number = 0;
  if (!absl::SimpleAtod(text, &number) || text.find_first_of("eE") == std::string::npos ||
      number != std::floor(number) || std::abs(number) > 0x1p53) {
    return std::nullopt;
  }
  return static_cast<int64_t>(number);
}

std::optional<int64_t> ParseSize(const std::string& text) {
  static const std::map<std::string, double> kUnits = {
      {"", 1},       {"b", 1},        {"k", 0x1p10},   {"kib", 0x1p10}, {"kb", 1e3},
      {"m", 0x1p20}, {"mib", 0x1p20}, {"mb", 1e6},     {"g", 0x1p30},   {"gib", 0x1p30},
      {"gb", 1e9},   {"t", 0x1p40},   {"tib", 0x1p40}, {"tb", 1e12}};
  const size_t unit_at = text.find_last_of("0123456789.") + 1;
  const auto unit =
      kUnits.find(absl::AsciiStrToLower(absl::StripAsciiWhitespace(text.substr(unit_at))));
  double number = 0;
  if (unit == kUnits.end() || !absl::SimpleAtod(text.substr(0, unit_at), &number))
    return std::nullopt;
  const double bytes = number * unit->second;
  return bytes >= 0 && bytes <= 0x1p60 ? std::optional(static_cast<int64_t>(bytes)) : std::nullopt;
}

std::optional<double> ParseDuration(std::string text) {
  // Slurm's forms become the other: 2-12:00:00 is 2d12h00m00s.
  if (const auto colons = std::ranges::count(text, ':'); colons == 1 || colons == 2) {
    const size_t dash = text.find('-');
    const std::string units = colons == 2 || dash != std::string::npos ? "hms" : "ms";
    if (dash != std::string::npos) text[dash] = 'd';
    for (int i = 0; i < colons; ++i) text[text.find(':')] = units[i];
    text += units[colons];
  }
  double seconds = 0;
  if (absl::SimpleAtod(text, &seconds)) return seconds;
  static const std::map<char, double> kSeconds = {{'d', 86400}, {'h', 3600}, {'m', 60}, {'s', 1}};
  seconds = 0;
  for (size_t start = 0; start < text.size();) {
    const size_t end = text.find_first_not_of("0123456789.", start);
    double number = 0;
    if (end == std::string::npos || !kSeconds.contains(text[end]) ||
        !absl::SimpleAtod(text.substr(start, end - start), &number)) {
      return std::nullopt;
    }
    seconds += number * kSeconds.at(text[end]);
    start = end + 1;
  }
  return seconds;
}

std::optional<double> ParseNumber(const std::string& text) {
  double number = 0;
  return absl::SimpleAtod(text, &number) ? std::optional(number) : std::nullopt;
}

std::string ShowValue(std::optional<int64_t> count) { return count ? absl::StrCat(*count) : ""; }
std::string ShowValue(std::optional<double> number) {
  const std::string text = number ? RoundTrip(*number) : "";
  const bool overflows_integers = std::abs(number.value_or(0)) >= 0x1p63;
  return overflows_integers && text.find_first_of("en") == std::string::npos ? text + ".0" : text;
}

// `parse` gives no value for a text that is not as `expected` says.
template <typename Target, typename Parse>
Flag ValueFlag(Flag flag, Target& target, std::string expected, Parse parse) {
  flag.set = [&target, expected = std::move(expected), parse](const std::string& text) {
    const auto value = parse(text);
    if (value) target = value.value_or(0);
    return value ? "" : expected;
  };
  flag.show = [&target] { return ShowValue(std::optional(target)); };
  return flag;
}

template <typename Target>
Flag CountInto(Flag flag, Target& target, int64_t low, int64_t high) {
  return ValueFlag(std::move(flag), target, absl::StrCat("a whole number from ", low, " to ", high),
                   [=](const std::string& text) {
                     const auto count = ParseCount(text);
                     return count >= low && count <= high ? count : std::nullopt;
                   });
}

template <typename Target, typename Parse>
Flag NumberInto(Flag flag, Target& target, Bounds bounds, std::string expected, Parse parse) {
  return ValueFlag(std::move(flag), target, std::move(expected), [=](const std::string& text) {
    const std::optional<double> value = parse(text);
    const bool valid = value && std::isfinite(*value) &&
                       (value > bounds.low || (bounds.low_is_allowed && value == bounds.low)) &&
                       (value < bounds.high || (bounds.high_is_allowed && value == bounds.high));
    return valid ? value : std::nullopt;
  });
}

std::string NumberWithin(const Bounds& bounds) {
  const char* upper = bounds.high_is_allowed ? " and at most " : " and below ";
  return absl::StrCat("a number ", bounds.low_is_allowed ? "of at least " : "above ", bounds.low,
                      std::isinf(bounds.high) ? "" : absl::StrCat(upper, bounds.high));
}

}  // namespace

std::string TomlString(const std::string& text) {
  // toml++ would turn other bytes into other text. Left as they are, they fail to be read back.
  if (!IsUtf8(text)) return absl::StrCat("\"", text, "\"");
  std::ostringstream quoted;
  quoted << toml::toml_formatter(toml::value(text), toml::format_flags::allow_unicode_strings);
  return quoted.str();
}

std::string AbsolutePath(const std::string& path) {
  std::error_code error;
  const std::filesystem::path absolute = std::filesystem::absolute(path, error);
  return error ? path : absolute.string();
}

Flag SwitchFlag(std::string name, std::string help, bool& target) {
  return {.name = std::move(name),
          .help = std::move(help),
          .arity = Flag::Arity::kSwitch,
          .set =
              [&target](const std::string& text) {
                return absl::SimpleAtob(text, &target) ? "" : "true or false";
              },
          .show = [&target] { return target ? "true" : "false"; }};
}

Flag TextFlag(std::string name, std::string placeholder, std::string help, std::string& target) {
  return {
      .name = std::move(name),
      .placeholder = std::move(placeholder),
      .help = std::move(help),
      .set = [&target](const std::string& text) { return (target = text).empty() ? "a name" : ""; },
      .show = [&target] { return target.empty() ? "" : TomlString(target); }};
}

Flag FilesFlag(std::string name, std::string help, std::vector<std::string>& target) {
  const auto quote = [](std::string* out, const std::string& file) {
    out->append(TomlString(AbsolutePath(file)));
  };
  return {.name = std::move(name),
          .placeholder = "FILE",
          .help = std::move(help),
          .arity = Flag::Arity::kMany,
          .set =
              [&target, has_default = std::make_shared<bool>(true)](const std::string& text) {
                if (std::exchange(*has_default, false)) target.clear();
                return target.emplace_back(text).empty() ? "a file's name" : "";
              },
          .show =
              [&target, quote] {
                return target.empty() ? "" : "[" + absl::StrJoin(target, ", ", quote) + "]";
              }};
}

Flag CountFlag(std::string name, std::string help, int64_t& target, int64_t low, int64_t high) {
  return CountInto({std::move(name), "N", std::move(help)}, target, low, high);
}

Flag CountFlag(std::string name, std::string help, std::optional<int64_t>& target, int64_t low,
               int64_t high) {
  return CountInto({std::move(name), "N", std::move(help)}, target, low, high);
}

Flag NumberFlag(std::string name, std::string help, double& target, Bounds bounds) {
  return NumberInto({std::move(name), "X", std::move(help)}, target, bounds, NumberWithin(bounds),
                    ParseNumber);
}

Flag NumberFlag(std::string name, std::string help, std::optional<double>& target, Bounds bounds) {
  return NumberInto({std::move(name), "X", std::move(help)}, target, bounds, NumberWithin(bounds),
                    ParseNumber);
}

Flag SizeFlag(std::string name, std::string help, std::optional<int64_t>& target) {
  return ValueFlag({std::move(name), "SIZE", std::move(help)}, target,
                   "a size such as 512MiB or 80GB", ParseSize);
}

Flag DurationFlag(std::string name, std::string help, std::optional<double>& target) {
  Flag flag =
      NumberInto({std::move(name), "DURATION", std::move(help)}, target, {.low_is_allowed = false},
                 "a duration such as 90s, 3h50m or 03:50:00, or none", ParseDuration);
  flag.set = [&target, set = flag.set](const std::string& text) {
    target.reset();
    return text == "none" ? "" : set(text);
  };
  return flag;
}

Flag ChoiceFlag(std::string name, std::string help, std::string& target,
                std::vector<std::string> choices) {
  Flag flag = TextFlag(std::move(name), absl::StrJoin(choices, "|"), std::move(help), target);
  flag.set = [&target, choices = std::move(choices)](const std::string& text) {
    target = text;
    return std::ranges::count(choices, text) > 0 ? "" : "one of " + absl::StrJoin(choices, ", ");
  };
  return flag;
}

}  // namespace tessera
