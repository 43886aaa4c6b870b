#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace tessera {

// Gives each rank one of the GPUs that it sees, which are listed by an identity that is the same in
// all processes. Returns indices into those lists, or names two ranks that would have to share.
absl::StatusOr<std::vector<int>> AssignGpus(const std::vector<std::vector<std::string>>& visible);

}  // namespace tessera
