#include "tessera/runtime/cli/config_file.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "tessera/runtime/train/metrics.h"
#include "tessera/tensor/arithmetic.h"
#include "tessera/tensor/io/file.h"
#include "tessera/tensor/io/json.h"
#include "tessera/tensor/memory.h"
#include "toml++/toml.h"

namespace tessera {
namespace {

constexpr int64_t kMostConfigBytes = 16 * kMiB;
constexpr size_t kLongestName = 100;  // That a message quotes, or seeks a likely name for.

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

std::string WithDashes(std::string name) {
  std::ranges::replace(name, '_', '-');
  return name;
}

// toml++ recurses over the parts of a dotted key, and takes about 200 bytes for each value.
absl::Status CheckLimits(std::string_view text, const std::string& path) {
  constexpr int64_t kMostDots = 4'000;
  constexpr int64_t kMostValues = 1'000'000;
  int64_t dots = 0;
  int64_t values = 0;
  std::string_view closer;  // Of the string or comment that `text` is within.
  for (size_t skip = 1; !text.empty();
       text.remove_prefix(std::min(std::exchange(skip, 1), text.size()))) {
    if (closer.empty()) {
      dots += text[0] == '.' ? 1 : 0;
      values += text[0] == ',' || text[0] == '=' || text[0] == '[' ? 1 : 0;
      for (const std::string_view opener : {"\"\"\"", "'''", "\"", "'", "#"}) {
        if (!closer.empty() || !text.starts_with(opener)) continue;
        closer = opener == "#" ? "\n" : opener;
        skip = opener.size();
      }
    } else if (text[0] == '\\' && closer[0] == '"') {
      skip = 2;
    } else if (text.starts_with(closer)) {
      // A multi-line string may end with more than its three quotes.
      skip = closer.size() == 3 ? text.find_first_not_of(closer[0]) : 1;
      closer = {};
    }
  }
  if (dots > kMostDots) {
    return Refusal(path, " has more dots in keys and numbers than the limit of ", kMostDots);
  }
  if (values > kMostValues)
    return Refusal(path, " has more values than the limit of ", kMostValues);
  return absl::OkStatus();
}

absl::Status SetFromToml(const Flag& flag, const toml::node& node, const std::string& where) {
  if (node.is_array() && flag.arity == Flag::Arity::kMany) {
    for (const toml::node& element : *node.as_array())
      TESSERA_RETURN_IF_ERROR(SetFromToml(flag, element, where));
    return absl::OkStatus();
  }
  std::string text;
  if (const auto* string = node.as_string()) {
    text = string->get();
  } else if (const auto* integer = node.as_integer()) {
    text = absl::StrCat(integer->get());
  } else if (const auto* number = node.as_floating_point()) {
    text = RoundTrip(number->get());
  } else if (const auto* boolean = node.as_boolean()) {
    text = boolean->get() ? "true" : "false";
  } else if (const auto* time = node.as_time()) {
    text = absl::StrCat(time->get().hour, ":", time->get().minute, ":", time->get().second);
  } else {
    return Refusal(where, flag.name, " takes a single string, number or boolean");
  }
  const std::string expected = flag.set(text);
  if (expected.empty()) return absl::OkStatus();
  return Refusal(where, flag.name, " must be ", expected, ", not \"", text, "\"");
}

// A table with that one value, or none if the text is no value in TOML.
std::optional<toml::table> ValueOf(const std::string& text) {
  try {
    return toml::table(toml::parse("value = " + text));
  } catch (const toml::parse_error&) {
    return std::nullopt;
  }
}

}  // namespace

absl::StatusOr<std::string> ReadConfigFile(const std::string& path) {
  return ReadTextFile(path, kMostConfigBytes);
}

absl::Status ApplyConfig(const std::string& text, const std::string& path,
                         const std::vector<Flag>& flags, std::set<std::string>& given) {
  TESSERA_RETURN_IF_ERROR(CheckLimits(text, path));
  toml::table table;
  try {
    table = toml::parse(text);
  } catch (const toml::parse_error& error) {
    return Refusal(path, ", line ", error.source().begin.line, ": ",
                   std::string(error.description()));
  }

  std::set<std::string> seen;
  for (const auto& [key, node] : table) {
    const std::string where = absl::StrCat(path, ", line ", node.source().begin.line, ": ");
    const std::string spelled = WithDashes(std::string(key.str()));
    const auto flag =
        std::ranges::find(flags, spelled, [](const Flag& each) { return WithDashes(each.name); });
    if (flag == flags.end()) {
      return Refusal(
          where, "unknown key \"", std::string(key.str().substr(0, kLongestName)), "\"",
          node.is_table() ? "; the file has no sections" : SuggestFlag(flags, spelled, ""));
    }
    const std::string& name = flag->name;
    if (!seen.insert(name).second) return Refusal(where, name, " is set twice");
    if (seen.contains(flag->excludes))
      return Refusal(where, "give ", flag->excludes, " or ", name, ", not both");
    if (given.contains(name) || given.contains(flag->excludes)) continue;
    // A program's default goes into a run's config, and need not be a value that its flag takes.
    if (ValueOf(flag->show()) != toml::table{{"value", node}}) {
      TESSERA_RETURN_IF_ERROR(SetFromToml(*flag, node, where));
    }
    given.insert(name);
  }
  return absl::OkStatus();
}

bool SameTomlValue(const std::string& a, const std::string& b) {
  return a == b || (ValueOf(a) && ValueOf(a) == ValueOf(b));
}

absl::Status CheckStorable(std::vector<Flag> flags) {
  constexpr const char* kWhy = "the run could not be resumed: ";
  for (Flag& flag : flags) {
    const std::string value = flag.show();
    if (!value.empty() && !ValueOf(value)) {
      return Refusal(kWhy, "config.toml cannot hold --", flag.name, " ", value.substr(0, 1000),
                     IsUtf8(value) ? "" : ", which is not UTF-8; rename it, or link to it");
    }
    flag.set = [](const std::string&) { return ""; };
  }
  const std::string text = ToToml(flags);
  if (std::ssize(text) > kMostConfigBytes) {
    return Refusal(kWhy, "config.toml would be above its limit of ", FormatBytes(kMostConfigBytes));
  }
  std::set<std::string> given;
  const absl::Status status = ApplyConfig(text, "config.toml", flags, given);
  return status.ok() ? status : Refusal(kWhy, status.message());
}

std::string Suggest(const std::vector<std::string>& names, const std::string& unknown,
                    const char* prefix) {
  if (names.empty() || unknown.size() > kLongestName) return "";
  // People use other programs' names as often as they mistype: "batch-size", "max-steps", "output"
  // and "learning-rate" all have a name of ours in them.
  const std::vector<std::string> words =
      absl::StrSplit(unknown, absl::ByAnyChar("-_"), absl::SkipEmpty());
  std::string initials;
  for (const std::string& word : words) initials += word.front();
  const auto distance = [&](const std::string& name) {
    const bool is_related = name == initials || std::ranges::count(words, name) > 0 ||
                            unknown.starts_with(name) ||
                            (unknown.size() > 2 && name.starts_with(unknown));
    return std::min<size_t>(2 * EditDistance(unknown, name), is_related ? 3 : SIZE_MAX);
  };
  const std::string& nearest = *std::ranges::min_element(names, {}, distance);
  if (distance(nearest) > 2 * std::max<size_t>(2, unknown.size() / 3)) return "";
  return absl::StrCat(" (did you mean ", prefix, nearest, "?)");
}

std::string SuggestFlag(const std::vector<Flag>& flags, const std::string& unknown,
                        const char* prefix) {
  std::vector<std::string> names(flags.size());
  std::ranges::transform(flags, names.begin(), &Flag::name);
  return Suggest(names, unknown, prefix);
}

std::string ToToml(const std::vector<Flag>& flags) {
  std::string text;
  for (const Flag& flag : flags) {
    const std::string value = flag.show();
    if (value.empty()) continue;
    const bool is_bare = std::ranges::all_of(flag.name, [](char each) {
      return absl::ascii_isalnum(each) || each == '-' || each == '_';
    });
    absl::StrAppend(&text, is_bare ? flag.name : TomlString(flag.name), " = ", value, "\n");
  }
  return text;
}

}  // namespace tessera
