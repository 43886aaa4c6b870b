#include "tessera/tools/cli/flag.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "tessera/runtime/train/metrics.h"

namespace tessera {
namespace {

std::string TomlString(const std::string& text) {
  std::string quoted = "\"";
  for (const char character : text) {
    if (character == '"' || character == '\\') quoted += '\\';
    quoted += absl::ascii_iscntrl(character) ? absl::StrFormat("\\u%04x", character)
                                             : std::string(1, character);
  }
  return quoted + '"';
}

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
  return bytes >= 1 && bytes <= 0x1p60 ? std::optional(static_cast<int64_t>(bytes)) : std::nullopt;
}

size_t EditDistance(const std::string& a, const std::string& b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char character : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (character == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

std::function<std::string()> ShowCount(const std::optional<int64_t>& target) {
  return [&target] { return target ? absl::StrCat(*target) : ""; };
}

}  // namespace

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
    out->append(TomlString(file));
  };
  return {.name = std::move(name),
          .placeholder = "FILE",
          .help = std::move(help),
          .arity = Flag::Arity::kMany,
          .set =
              [&target](const std::string& text) {
                return target.emplace_back(text).empty() ? "a file's name" : "";
              },
          .show =
              [&target, quote] {
                return target.empty() ? "" : "[" + absl::StrJoin(target, ", ", quote) + "]";
              }};
}

Flag CountFlag(std::string name, std::string help, std::optional<int64_t>& target, int64_t low,
               int64_t high) {
  const auto set = [&target, low, high](const std::string& text) {
    target = ParseCount(text);
    return target && *target >= low && *target <= high
               ? ""
               : absl::StrCat("a whole number from ", low, " to ", high);
  };
  return {.name = std::move(name),
          .placeholder = "N",
          .help = std::move(help),
          .set = set,
          .show = ShowCount(target)};
}

Flag NumberFlag(std::string name, std::string help, std::optional<double>& target, Bounds bounds) {
  const auto set = [&target, bounds](const std::string& text) {
    double& value = target.emplace();
    if (absl::SimpleAtod(text, &value) && std::isfinite(value) &&
        (value > bounds.low || (bounds.low_is_allowed && value == bounds.low)) &&
        (value < bounds.high || (bounds.high_is_allowed && value == bounds.high))) {
      return std::string();
    }
    return absl::StrCat(
        "a number ", bounds.low_is_allowed ? "of at least " : "above ", bounds.low,
        std::isinf(bounds.high)
            ? ""
            : absl::StrCat(bounds.high_is_allowed ? " and at most " : " and below ", bounds.high));
  };
  return {.name = std::move(name),
          .placeholder = "X",
          .help = std::move(help),
          .set = set,
          .show = [&target] { return target ? RoundTrip(*target) : ""; }};
}

Flag SizeFlag(std::string name, std::string help, std::optional<int64_t>& target) {
  const auto set = [&target](const std::string& text) {
    target = ParseSize(text);
    return target ? "" : "a size such as 512MiB or 80GB";
  };
  return {.name = std::move(name),
          .placeholder = "SIZE",
          .help = std::move(help),
          .set = set,
          .show = ShowCount(target)};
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

std::string SuggestFlag(const std::vector<Flag>& flags, const std::string& unknown,
                        const char* prefix) {
  // People add words as often as they mistype: "batch-size" means "batch".
  const auto distance = [&](const Flag& flag) {
    const bool extends = unknown.size() > 2 &&
                         (unknown.starts_with(flag.name + "-") || flag.name.starts_with(unknown));
    return std::min<size_t>(EditDistance(unknown, flag.name), extends ? 2 : SIZE_MAX);
  };
  const Flag& nearest = *std::ranges::min_element(flags, {}, distance);
  if (distance(nearest) > std::max<size_t>(2, unknown.size() / 3)) return "";
  return absl::StrCat(" (did you mean ", prefix, nearest.name, "?)");
}

std::string ToToml(const std::vector<Flag>& flags) {
  std::string text;
  for (const Flag& flag : flags) {
    if (const std::string value = flag.show(); !value.empty())
      absl::StrAppend(&text, flag.name, " = ", value, "\n");
  }
  return text;
}

}  // namespace tessera
