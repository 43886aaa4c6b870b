#include "tessera/runtime/cli/list_flag.h"

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace tessera {
namespace {

// `one_value(value)` makes the flag that reads and shows a single value.
template <typename Value, typename MakeFlag>
Flag ListFlag(Flag flag, std::vector<Value>& target, MakeFlag one_value) {
  flag.arity = Flag::Arity::kMany;
  flag.set = [&target, one_value](const std::string& text) {
    std::vector<std::string> words = absl::StrSplit(text, absl::ByAnyChar(", "), absl::SkipEmpty());
    if (words.empty()) words.emplace_back();
    for (const std::string& word : words) {
      std::string expected = one_value(target.emplace_back()).set(word);
      if (!expected.empty()) return expected;
    }
    return std::string();
  };
  flag.show = [&target, one_value] {
    const auto show = [&](std::string* out, Value value) { out->append(one_value(value).show()); };
    return target.empty() ? "" : "[" + absl::StrJoin(target, ", ", show) + "]";
  };
  return flag;
}

}  // namespace

Flag NamesFlag(std::string name, std::string help, std::vector<std::string>& target) {
  return ListFlag({std::move(name), "NAME", std::move(help)}, target,
                  [](std::string& value) { return TextFlag("", "", "", value); });
}

Flag NumbersFlag(std::string name, std::string help, std::vector<double>& target) {
  return ListFlag({std::move(name), "X", std::move(help)}, target,
                  [](double& value) { return NumberFlag("", "", value); });
}

}  // namespace tessera
