#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tessera/collectives/world.h"

namespace tessera {

// Runs `tessera train` on all ranks. A refusal is returned, the same on all of them; a failure
// after the start ends the job from within.
absl::Status Train(const std::shared_ptr<World>& world, const std::vector<std::string>& arguments);

}  // namespace tessera
