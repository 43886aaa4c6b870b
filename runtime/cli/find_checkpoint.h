// From a RUN|CHECKPOINT operand to checkpoints, which a running job may remove at any time.
#pragma once

#include "tessera/runtime/checkpoint/reader.h"

namespace tessera {

// A run's checkpoints, the newest last; or else `path` itself.
absl::StatusOr<std::vector<std::filesystem::path>> CheckpointsAt(const std::filesystem::path& path);

// The one with the lowest eval_loss, with its files held.
absl::StatusOr<std::pair<std::filesystem::path, CheckpointReader>> OpenBest(
    const std::filesystem::path& run);

// See `CheckpointReader::HoldFiles`.
absl::StatusOr<CheckpointReader> OpenAndHold(const std::filesystem::path& path);

// Whether a running job has removed a checkpoint that was found at `where`.
bool WasPruned(const std::filesystem::path& checkpoint, const std::filesystem::path& where);

// Calls `use` with the checkpoints at `where`, and starts over if it fails because the newest was
// pruned meanwhile.
absl::Status WithCheckpoints(
    const std::filesystem::path& where,
    const std::function<absl::Status(const std::vector<std::filesystem::path>&)>& use);

}  // namespace tessera
