#include "tessera/runtime/checkpoint/export.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/strip.h"
#include "tessera/tensor/io/disk.h"
#include "tessera/tensor/io/json.h"
#include "tessera/tensor/io/safetensors.h"
#include "tessera/tensor/status.h"

namespace tessera {
namespace {

constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kPartial = ".tessera-partial";

const char* TorchName(DType dtype) {
  if (dtype == kBFloat16) return "bfloat16";
  TESSERA_CHECK(dtype == kFloat32, "weights cannot be exported as ", NameOf(dtype));
  return "float32";
}

// transformers loads weights in the dtype that the config names, under either of two keys.
std::string ConfigFor(const std::string& text, DType dtype) {
  auto config = ParseJsonObject(text, "config.json");
  if (!config.ok()) return text;
  const char* name = TorchName(dtype);
  (*config)["dtype"] = name;
  if (config->contains("torch_dtype")) (*config)["torch_dtype"] = name;
  return DumpJson(*config, 2) + "\n";
}

std::string Converted(std::string_view floats, DType dtype) {
  const size_t count = floats.size() / sizeof(float);
  std::string converted(count * SizeOf(dtype), '\0');
  WithFloatType(dtype, [&]<typename T>(T) {
    for (size_t i = 0; i < count; ++i) {
      float value = 0;
      std::memcpy(&value, &floats[i * sizeof value], sizeof value);
      const T element(value);
      std::memcpy(&converted[i * sizeof element], &element, sizeof element);
    }
  });
  return converted;
}

absl::Status WriteExport(CheckpointReader& reader, const Disk::Path& folder, DType dtype) {
  Disk& disk = Disk::Real();
  std::vector<TensorHeading> headings;
  for (const auto& [name, tensor] : reader.manifest().tensors) {
    if (!name.starts_with(kWeightsPrefix) || tensor.dtype != kFloat32) continue;
    headings.push_back({std::string(absl::StripPrefix(name, kWeightsPrefix)), dtype, tensor.shape});
  }
  if (headings.empty()) return Refusal("the checkpoint has no weights");

  TESSERA_ASSIGN_OR_RETURN(auto attachments, reader.ReadAttachments());
  if (const auto config = attachments.find("config.json"); config != attachments.end()) {
    config->second = ConfigFor(config->second, dtype);
  }
  TESSERA_RETURN_IF_ERROR(disk.WriteAll(folder, attachments));
  TESSERA_ASSIGN_OR_RETURN(const auto file, disk.Create(folder / kWeightsFile));
  TESSERA_RETURN_IF_ERROR(file->Append(SafetensorsHeader(headings)));
  for (const TensorHeading& heading : headings) {
    const std::string name = kWeightsPrefix + heading.name;
    const int64_t rows = reader.manifest().tensors.at(name).rows();
    TESSERA_RETURN_IF_ERROR(reader.Read(name, 0, rows, [&](int64_t, std::string_view bytes) {
      return file->Append(Converted(bytes, dtype));
    }));
  }
  TESSERA_RETURN_IF_ERROR(file->Sync());
  return disk.SyncFolder(folder);
}

// The weights go last, so that a folder that has them is whole.
absl::Status MoveContentsUp(const Disk::Path& folder) {
  Disk& disk = Disk::Real();
  const Disk::Path parent = folder.parent_path();
  std::error_code error;
  std::vector<Disk::Path> paths(std::filesystem::directory_iterator(folder, error), {});
  if (error) return Refusal("cannot list ", folder.string(), ": ", error.message());
  std::ranges::partition(paths, [](const auto& path) { return path.filename() != kWeightsFile; });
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

absl::Status ExportWeights(CheckpointReader& reader, const std::filesystem::path& folder,
                           DType dtype) {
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
  absl::Status status = WriteExport(reader, partial, dtype);
  if (status.ok()) status = exists ? MoveContentsUp(partial) : disk.Publish(partial, target);
  if (!status.ok()) disk.Remove(partial).IgnoreError();
  return status;
}

}  // namespace tessera
