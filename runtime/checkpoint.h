// Checkpoints that load on any mesh; docs/checkpoints.md has the format. All ranks call
// these together, between steps, and get the same status.
#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "tessera/collectives/world.h"
#include "tessera/runtime/state.h"

namespace tessera {

// Makes the new folder `path`, whole or not at all:
//
//   TrainingState state{sharding.State()};
//   state.Add(optimizer.State());
//   SaveCheckpoint(world, "checkpoint", state);
absl::Status SaveCheckpoint(World& world, const std::filesystem::path& path,
                            const TrainingState& state);

// Fills the tensors that `state` lists, which may be fewer than were saved, and its notes. All that
// will be read is verified first: a damaged checkpoint gives DataLoss, and changes nothing.
absl::Status LoadCheckpoint(World& world, const std::filesystem::path& path, TrainingState& state);

}  // namespace tessera
