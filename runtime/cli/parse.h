#pragma once

#include <string>
#include <vector>

#include "tessera/tensor/status.h"
#include "tessera/tools/cli/flag.h"

namespace tessera {

struct Command {
  std::string name;  // "tessera train".
  std::string description;
  std::vector<Flag> flags;
};

// Sets the flags from `arguments`, and then those that are left from the TOML file of `--config`.
// Returns the help text if that was asked for, and otherwise "".
absl::StatusOr<std::string> ParseArguments(const Command& command,
                                           std::vector<std::string> arguments);

}  // namespace tessera
