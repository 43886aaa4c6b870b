#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace tessera {

// The files of tokens that a user means by `paths`. Folders and patterns with * are expanded. A
// prefix without an extension and a side file each stand for their file of tokens, and are dropped
// if that is named too.
// A path that leads nowhere is kept, for whoever opens it to report.
absl::StatusOr<std::vector<std::string>> ResolveTokenPaths(const std::vector<std::string>& paths);

}  // namespace tessera
