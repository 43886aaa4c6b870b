#include "tessera/runtime/checkpoint/export.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "tessera/tensor/io/disk.h"
#include "tessera/tensor/io/json.h"
#include "tessera/tensor/status.h"

namespace tessera {
namespace {

constexpr const char* kPartial = ".tessera-partial";

// transformers loads weights in the dtype that the config names, under either of two keys.
const HubDType& DTypeOfSource(const nlohmann::json& config) {
  for (const char* key : {"dtype", "torch_dtype"}) {
    for (const HubDType& dtype : HubDTypes()) {
      if (config.contains(key) && config[key] == dtype.torch_name) return dtype;
    }
  }
  return HubDTypes().front();
}

absl::Status WriteExport(CheckpointReader& reader, const Disk::Path& folder,
                         const ExportOptions& options,
                         const std::function<absl::Status(ExportFolder&)>& fill) {
  TESSERA_ASSIGN_OR_RETURN(auto attachments, reader.ReadAttachments());
  // A program's own model may have no config, or one that is not JSON.
  const auto text = attachments.find("config.json");
  nlohmann::json config;
  if (text != attachments.end())
    config = ParseJsonObject(text->second, text->first).value_or(nullptr);
  const HubDType& dtype = options.dtype != nullptr ? *options.dtype : DTypeOfSource(config);
  if (config.is_object()) {
    config["dtype"] = dtype.torch_name;
    if (config.contains("torch_dtype")) config["torch_dtype"] = dtype.torch_name;
    // It names the source folder's Python files, which `trust_remote_code` would look for in vain.
    const auto is_code = [](const auto& file) { return file.first.ends_with(".py"); };
    if (std::ranges::none_of(attachments, is_code)) config.erase("auto_map");
    text->second = DumpJson(config, 2) + "\n";
  }
  ExportFolder contents{folder, &dtype, std::move(attachments)};
  TESSERA_RETURN_IF_ERROR(fill(contents));
  TESSERA_RETURN_IF_ERROR(Disk::Real().WriteAll(folder, contents.files));
  return Disk::Real().SyncFolder(folder);
}

// The weights go last, so that a folder that has them is whole.
absl::Status MoveContentsUp(const Disk::Path& folder) {
  Disk& disk = Disk::Real();
  const Disk::Path parent = folder.parent_path();
  std::error_code error;
  std::vector<Disk::Path> paths(std::filesystem::directory_iterator(folder, error), {});
  if (error) return Refusal("cannot list ", folder.string(), ": ", error.message());
  std::ranges::partition(paths, [](const auto& path) { return !IsWeightsEntryPoint(path); });
  for (const auto& path : paths) {
    TESSERA_RETURN_IF_ERROR(disk.Publish(path, parent / path.filename()));
  }
  return disk.Remove(folder);
}

// What an export that was killed has left does not count.
bool IsEmptyFolder(const Disk::Path& path) {
  std::error_code error;
  const std::filesystem::directory_iterator entries(path, error);
  return !error && std::ranges::all_of(entries, [](const auto& entry) {
    return entry.path().filename() == kPartial;
  });
}

}  // namespace

std::map<std::string, ExportedTensor> SavedWeights(CheckpointReader& reader) {
  std::map<std::string, ExportedTensor> weights;
  for (const auto& [key, tensor] : reader.manifest().tensors) {
    if (!key.starts_with(kWeightsPrefix) || tensor.dtype != kFloat32) continue;
    const std::string name(absl::StripPrefix(key, kWeightsPrefix));
    const auto read = [&reader, key = key](parallel::Range rows, const ByteConsumer& consume) {
      return reader.Read(key, {.rows = {rows}}, consume);
    };
    for (const ExportedTensor& each : AsHubTensors(name, tensor.shape, tensor.stack, read)) {
      weights[each.name] = each;
    }
  }
  return weights;
}

absl::Status ExportWeights(CheckpointReader& reader, const std::filesystem::path& folder,
                           const ExportOptions& options) {
  std::vector<ExportedTensor> tensors;
  for (const auto& [name, tensor] : SavedWeights(reader)) tensors.push_back(tensor);
  return ExportFolder::Write(reader, folder, options, [&](const ExportFolder& out) {
    return WriteHubWeights(tensors, out.path, *out.dtype, options.max_shard_bytes);
  });
}

absl::Status ExportFolder::Write(CheckpointReader& reader, const std::filesystem::path& folder,
                                 const ExportOptions& options,
                                 const std::function<absl::Status(ExportFolder&)>& fill) {
  std::error_code error;
  Disk::Path target = std::filesystem::weakly_canonical(std::filesystem::absolute(folder), error);
  if (error) return Refusal("cannot use ", folder.string(), ": ", error.message());
  if (!target.has_filename()) target = target.parent_path();
  const bool exists = std::filesystem::exists(target, error);
  if (exists && !IsEmptyFolder(target)) {
    return Refusal(folder.string(), " exists already; export to a new or empty folder");
  }
  TESSERA_RETURN_IF_ERROR(reader.VerifyAll());
  Disk& disk = Disk::Real();
  // A folder that exists may be a mount point, or someone's working folder, so it is not replaced.
  const Disk::Path partial = exists ? target / kPartial : Disk::Path(target.string() + kPartial);
  TESSERA_RETURN_IF_ERROR(disk.Remove(partial));
  TESSERA_RETURN_IF_ERROR(disk.MakeFolders(partial));
  absl::Status status = WriteExport(reader, partial, options, fill);
  if (status.ok()) status = exists ? MoveContentsUp(partial) : disk.Publish(partial, target);
  if (!status.ok()) disk.Remove(partial).IgnoreError();
  return status;
}

}  // namespace tessera
