#pragma once

#include <set>
#include <string>
#include <vector>

#include "tessera/runtime/flag.h"
#include "tessera/tensor/status.h"

namespace tessera {

struct Command {
  std::string name;  // "tessera train".
  std::string description;
  std::vector<Flag> flags;
  // The words that are not flags, as in "RUN DIR", and how many there may be. A command that has
  // none takes `--config`.
  std::string operands;
  size_t fewest_operands = 0;
  size_t most_operands = 0;
};

struct Parsed {
  std::string help;  // If that was asked for, and then nothing else is set.
  std::set<std::string> given;
  std::vector<std::string> operands;
};

// Sets the flags from `arguments`, and then those that are left from the TOML file of `--config`.
absl::StatusOr<Parsed> ParseArguments(const Command& command, std::vector<std::string> arguments);

}  // namespace tessera
