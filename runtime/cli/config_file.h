#pragma once

#include <set>
#include <string>
#include <vector>

#include "tessera/tensor/status.h"
#include "tessera/tools/cli/flag.h"

namespace tessera {

// Sets flags from a TOML file of at most 16 MiB, but not those that were `given` on the command
// line, nor those that a given one excludes. In a key, an underscore is a dash.
absl::Status ApplyConfigFile(const std::string& path, const std::vector<Flag>& flags,
                             const std::set<std::string>& given);

}  // namespace tessera
