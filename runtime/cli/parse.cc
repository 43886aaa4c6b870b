#include "tessera/runtime/cli/parse.h"

#include <algorithm>
#include <set>

#include "CLI/App.hpp"
#include "CLI/Config.hpp"
#include "CLI/Formatter.hpp"
#include "tessera/runtime/cli/config_file.h"

namespace tessera {
namespace {

void Declare(CLI::App& app, const Flag& flag) {
  if (flag.arity == Flag::Arity::kSwitch) {
    app.add_flag("--" + flag.name)->description(flag.help);
    return;
  }
  const std::string fallback = flag.show();
  CLI::Option* option = app.add_option("--" + flag.name)->type_name(flag.placeholder);
  option->description(fallback.empty() ? flag.help : absl::StrCat(flag.help, " (", fallback, ")"));
  option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  if (flag.arity == Flag::Arity::kMany) option->expected(1, -1)->allow_extra_args();
}

// CLI11 splits a value in brackets into a list, but "[a,b]" is a file's name. No argument can hold
// a null character, so one at its end hides the bracket, and can be told when it is taken off.
void HideLists(std::vector<std::string>& arguments) {
  for (std::string& argument : arguments) {
    if (argument.ends_with(']')) argument += '\0';
  }
}

std::string AsTyped(const std::string& value) { return value.substr(0, value.find('\0')); }

absl::Status RefuseExtra(const Command& command, const std::string& argument) {
  if (!argument.starts_with("-")) {
    return Refusal("unexpected argument \"", argument, "\"; see ", command.name, " --help");
  }
  std::string name = argument.substr(0, argument.find('='));
  const std::string shown = name;
  name.erase(0, name.find_first_not_of('-'));
  return Refusal("unknown flag ", shown, SuggestFlag(command.flags, name, "--"), "; see ",
                 command.name, " --help");
}

}  // namespace

absl::StatusOr<Parsed> ParseArguments(const Command& command, std::vector<std::string> arguments) {
  CLI::App app(command.description, command.name);
  app.allow_extras();
  app.get_formatter()->column_width(34);
  for (const Flag& flag : command.flags) Declare(app, flag);
  std::string config;
  Parsed parsed;
  if (command.most_operands == 0) {
    app.add_option("--config", config, "A TOML file with these names; flags win")
        ->type_name("FILE");
  } else {
    app.footer(absl::StrCat("As in: ", command.name, " ", command.operands));
  }
  try {
    HideLists(arguments);
    std::ranges::reverse(arguments);  // CLI11 takes them from the back.
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    return Parsed{.help = app.help()};
  } catch (const CLI::ParseError& error) {
    return Refusal(error.what());
  }
  for (const std::string& remaining : app.remaining()) {
    const std::string word = AsTyped(remaining);
    if (word.starts_with("-") || parsed.operands.size() == command.most_operands) {
      return RefuseExtra(command, word);
    }
    parsed.operands.push_back(word);
  }
  if (parsed.operands.size() < command.fewest_operands) {
    return Refusal("an argument is missing: ", command.name, " ", command.operands);
  }

  std::set<std::string>& given = parsed.given;
  for (const Flag& flag : command.flags) {
    // Of a flag that is repeated, the last value counts, so that a command can be amended at its
    // end.
    for (const std::string& result : app["--" + flag.name]->results()) {
      const std::string value = AsTyped(result);
      if (const std::string expected = flag.set(value); !expected.empty()) {
        return Refusal("--", flag.name, " must be ", expected, ", not \"", value, "\"");
      }
      given.insert(flag.name);
    }
    if (given.contains(flag.name) && given.contains(flag.excludes)) {
      return Refusal("give --", flag.excludes, " or --", flag.name, ", not both");
    }
  }
  if (command.most_operands == 0 && app.count("--config") > 0) {
    config = AsTyped(config);
    TESSERA_ASSIGN_OR_RETURN(const std::string text, ReadConfigFile(config));
    TESSERA_RETURN_IF_ERROR(ApplyConfig(text, config, command.flags, given));
  }
  return parsed;
}

}  // namespace tessera
