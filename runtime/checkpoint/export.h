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

}  // namespace tessera
