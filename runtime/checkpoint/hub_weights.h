// A checkpoint's weights as the safetensors files of a Hugging Face folder.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "tessera/runtime/checkpoint/reader.h"

namespace tessera {

// A dtype that weights can be exported in.
struct HubDType {
  const char* name;         // For --dtype.
  const char* torch_name;   // In config.json.
  const char* stored_name;  // In a safetensors header.
  int64_t bytes;
  // Rounds fp32 values. It returns nothing if a finite one is beyond the dtype's range.
  std::optional<std::string> (*convert)(std::string_view floats);
};

// fp32 comes first.
std::span<const HubDType> HubDTypes();

// Writes model.safetensors. If the weights exceed `max_shard_bytes`, it writes numbered shards and
// their index instead; a larger tensor gets a shard to itself. The caller syncs `folder`.
absl::Status WriteHubWeights(CheckpointReader& reader, const std::filesystem::path& folder,
                             const HubDType& dtype, int64_t max_shard_bytes);

// Whether this is the file by which transformers finds a folder's weights.
bool IsWeightsEntryPoint(const std::filesystem::path& path);

}  // namespace tessera
