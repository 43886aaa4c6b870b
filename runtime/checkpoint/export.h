#pragma once

#include "tessera/runtime/checkpoint/hub_weights.h"
#include "tessera/runtime/checkpoint/reader.h"

namespace tessera {

struct ExportOptions {
  const HubDType* dtype = nullptr;  // If null, that of the model's config.json, or else fp32.
  int64_t max_shard_bytes = INT64_MAX;
};

// Writes a checkpoint's weights, and the files that go with them, into a Hugging Face folder. That
// must be new or empty, and appears whole or not at all. A checkpoint with damage anywhere is
// refused.
absl::Status ExportWeights(CheckpointReader& reader, const std::filesystem::path& folder,
                           const ExportOptions& options);

// An export while it is being written.
struct ExportFolder {
  // Checks the checkpoint and the folder, calls `fill`, and moves what it wrote into place.
  static absl::Status Write(CheckpointReader& reader, const std::filesystem::path& folder,
                            const ExportOptions& options,
                            const std::function<absl::Status(ExportFolder&)>& fill);

  std::filesystem::path path;  // Where to write for now.
  const HubDType* dtype = nullptr;
  // The checkpoint's, with `dtype` in config.json. Those that `fill` leaves here are written.
  std::map<std::string, std::string> files;
};

// The checkpoint's weights by their names in the hub's files. They refer to `reader`.
std::map<std::string, ExportedTensor> SavedWeights(CheckpointReader& reader);

}  // namespace tessera
