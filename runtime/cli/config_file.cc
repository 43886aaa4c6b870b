#include "tessera/runtime/cli/config_file.h"

#include <algorithm>
#include <numeric>

#include "tessera/runtime/train/metrics.h"
#include "tessera/tensor/arithmetic.h"
#include "tessera/tensor/io/file.h"
#include "toml++/toml.h"

namespace tessera {
namespace {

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
  } else {
    return Refusal(where, flag.name, " takes a single string, number or boolean");
  }
  const std::string expected = flag.set(text);
  if (expected.empty()) return absl::OkStatus();
  return Refusal(where, flag.name, " must be ", expected, ", not \"", text, "\"");
}

}  // namespace

absl::Status ApplyConfigFile(const std::string& path, const std::vector<Flag>& flags,
                             std::set<std::string>& given) {
  TESSERA_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path, 16 * kMiB));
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
    std::string name(key.str());
    std::ranges::replace(name, '_', '-');
    const auto flag = std::ranges::find(flags, name, &Flag::name);
    if (flag == flags.end()) {
      return Refusal(where, "unknown key \"", std::string(key.str()), "\"",
                     node.is_table() ? "; the file has no sections" : SuggestFlag(flags, name, ""));
    }
    if (!seen.insert(name).second) return Refusal(where, name, " is set twice");
    if (seen.contains(flag->excludes))
      return Refusal(where, "give ", flag->excludes, " or ", name, ", not both");
    if (given.contains(name) || given.contains(flag->excludes)) continue;
    TESSERA_RETURN_IF_ERROR(SetFromToml(*flag, node, where));
    given.insert(name);
  }
  return absl::OkStatus();
}

std::string SuggestFlag(const std::vector<Flag>& flags, const std::string& unknown,
                        const char* prefix) {
  if (flags.empty()) return "";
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
