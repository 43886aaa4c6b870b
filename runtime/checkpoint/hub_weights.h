// Weights as the safetensors files of a Hugging Face folder.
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

struct ExportedTensor {
  std::string name;
  Shape shape;
  // Hands over its fp32 values, in order.
  std::function<absl::Status(const ByteConsumer&)> read;
};

// Hands over the fp32 values in some entries of a tensor's first dimension. A scalar has one.
using RowReader = std::function<absl::Status(parallel::Range rows, const ByteConsumer&)>;

// A weight as the hub's files hold it: one tensor, or one for each matrix if it is a stack.
std::vector<ExportedTensor> AsHubTensors(const std::string& name, const Shape& shape,
                                         const Parameter::Stack& stack, const RowReader& read);

// One safetensors file.
absl::Status WriteTensors(std::span<const ExportedTensor> tensors,
                          const std::filesystem::path& path, const HubDType& dtype);

// Writes model.safetensors. If the weights exceed `max_shard_bytes`, it writes numbered shards and
// their index instead; a larger tensor gets a shard to itself. The caller syncs `folder`.
absl::Status WriteHubWeights(std::span<const ExportedTensor> tensors,
                             const std::filesystem::path& folder, const HubDType& dtype,
                             int64_t max_shard_bytes);

inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";

// Whether this is the file by which transformers or peft finds a folder's weights.
bool IsWeightsEntryPoint(const std::filesystem::path& path);

}  // namespace tessera
