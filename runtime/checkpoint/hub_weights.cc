#include "tessera/runtime/checkpoint/hub_weights.h"

#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include "absl/strings/str_format.h"
#include "tessera/tensor/io/disk.h"
#include "tessera/tensor/io/float16.h"
#include "tessera/tensor/io/json.h"
#include "tessera/tensor/io/safetensors.h"
#include "tessera/tensor/status.h"

namespace tessera {
namespace {

constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kWeightsIndex = "model.safetensors.index.json";

template <typename T>
std::optional<std::string> Converted(std::string_view floats) {
  const size_t count = floats.size() / sizeof(float);
  std::string converted(count * sizeof(T), '\0');
  bool overflows = false;
  for (size_t i = 0; i < count; ++i) {
    float value = 0;
    std::memcpy(&value, &floats[i * sizeof value], sizeof value);
    const T element(value);
    overflows |= std::isinf(static_cast<float>(element)) != std::isinf(value);
    std::memcpy(&converted[i * sizeof element], &element, sizeof element);
  }
  return overflows ? std::nullopt : std::optional(std::move(converted));
}

using Shard = std::span<const ExportedTensor>;

std::vector<Shard> PlanShards(Shard tensors, const HubDType& dtype, int64_t max_bytes) {
  std::vector<Shard> shards;
  int64_t filled = 0;
  for (const ExportedTensor& tensor : tensors) {
    const int64_t bytes = tensor.shape.elements() * dtype.bytes;
    if (shards.empty() || filled + bytes > max_bytes) {
      shards.emplace_back(&tensor, 0);
      filled = 0;
    }
    filled += bytes;
    shards.back() = {shards.back().data(), shards.back().size() + 1};
  }
  return shards;
}

}  // namespace

std::span<const HubDType> HubDTypes() {
  static constexpr std::array kDTypes = {
      HubDType{"fp32", "float32", "F32", 4, Converted<float>},
      HubDType{"bf16", "bfloat16", "BF16", 2, Converted<BFloat16>},
      HubDType{"fp16", "float16", "F16", 2, Converted<Float16>}};
  return kDTypes;
}

std::vector<ExportedTensor> AsHubTensors(const std::string& name, const Shape& shape,
                                         const Parameter::Stack& stack, const RowReader& read) {
  const Shape each = stack.MatrixShape(shape);
  const int64_t rows = each.rank() == 0 ? 1 : each[0];
  std::vector<ExportedTensor> tensors(std::max<int64_t>(stack.count, 1));
  for (int64_t i = 0; i < std::ssize(tensors); ++i) {
    tensors[i] = {stack ? stack.NameOf(i) : name, each,
                  std::bind_front(read, parallel::Range{i * rows, rows})};
  }
  return tensors;
}

absl::Status WriteTensors(std::span<const ExportedTensor> tensors,
                          const std::filesystem::path& path, const HubDType& dtype) {
  std::vector<TensorHeading> headings;
  for (const auto& [name, shape, read] : tensors) {
    headings.push_back({name, dtype.stored_name, shape, shape.elements() * dtype.bytes});
  }
  TESSERA_ASSIGN_OR_RETURN(const auto file, Disk::Real().Create(path));
  TESSERA_RETURN_IF_ERROR(file->Append(SafetensorsHeader(headings)));
  for (const ExportedTensor& tensor : tensors) {
    TESSERA_RETURN_IF_ERROR(tensor.read([&](int64_t, std::string_view floats) -> absl::Status {
      if (const auto bytes = dtype.convert(floats)) return file->Append(*bytes);
      return Refusal(tensor.name, " has a value beyond the range of ", dtype.name,
                     "; export with a wider --dtype");
    }));
  }
  return file->Sync();
}

absl::Status WriteHubWeights(std::span<const ExportedTensor> tensors,
                             const std::filesystem::path& folder, const HubDType& dtype,
                             int64_t max_shard_bytes) {
  const std::vector<Shard> shards = PlanShards(tensors, dtype, max_shard_bytes);
  if (shards.empty()) return Refusal("the checkpoint has no weights");
  if (shards.size() == 1) return WriteTensors(tensors, folder / kWeightsFile, dtype);

  nlohmann::json index;
  int64_t bytes = 0;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string file =
        absl::StrFormat("model-%05d-of-%05d.safetensors", i + 1, shards.size());
    TESSERA_RETURN_IF_ERROR(WriteTensors(shards[i], folder / file, dtype));
    for (const ExportedTensor& tensor : shards[i]) {
      index["weight_map"][tensor.name] = file;
      bytes += tensor.shape.elements() * dtype.bytes;
    }
  }
  index["metadata"] = {{"total_parameters", bytes / dtype.bytes}, {"total_size", bytes}};
  return Disk::Real().Write(folder / kWeightsIndex, DumpJson(index, 2) + "\n");
}

bool IsWeightsEntryPoint(const std::filesystem::path& path) {
  return path.filename() == kWeightsFile || path.filename() == kWeightsIndex ||
         path.filename() == kAdapterWeightsFile;
}

}  // namespace tessera
