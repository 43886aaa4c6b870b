// Finds the files that a folder or a pattern stands for. They are sorted by their names' bytes, so
// the order is the same on every host and in every locale.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace tessera {

// The .bin, .ds or .npy files directly in `folder`. Refuses a mix that is unlikely to be one data
// set: of those extensions, or of training and validation files.
absl::StatusOr<std::vector<std::string>> TokenFilesIn(const std::string& folder);

// Only * is special in `pattern`, because brackets and question marks occur in names.
absl::StatusOr<std::vector<std::string>> PathsMatching(const std::string& pattern);

}  // namespace tessera
