#include "tessera/models/hub/weights.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <set>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "tessera/tensor/io/json.h"
#include "tessera/tensor/io/safetensors.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;
using StoredTensors = std::map<std::string, StoredTensor>;

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";
constexpr const char* kHeadName = "lm_head.weight";

// Also true of a dangling symlink, which must be reported rather than taken as "no weights".
bool IsListed(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

// The index alone says which file a tensor comes from.
absl::StatusOr<StoredTensors> OpenIndexed(const fs::path& index_path) {
  TESSERA_ASSIGN_OR_RETURN(nlohmann::json index, ReadJsonObject(index_path));
  const nlohmann::json& map = index["weight_map"];
  if (!map.is_object()) return Refusal(index_path.string(), " has no \"weight_map\"");
  std::map<std::string, StoredTensors> files;
  StoredTensors tensors;
  for (const auto& item : map.items()) {
    if (!item.value().is_string())
      return Refusal(index_path.string(), " names no file for ", item.key());
    const std::string file = index_path.parent_path() / item.value().get<std::string>();
    if (!files.contains(file)) {
      TESSERA_ASSIGN_OR_RETURN(files[file], OpenSafetensors(file));
    }
    auto entry = files[file].extract(item.key());
    if (entry.empty()) return Refusal(file, " lacks ", item.key(), ", which the index puts there");
    tensors.insert(std::move(entry));
  }
  return tensors;
}

// Starting from random values beside weights that we cannot read would be a silent disaster.
absl::Status RefuseOtherWeights(const fs::path& folder) {
  const std::set<std::string> formats = {".ckpt",  ".distcp",  ".gguf",        ".h5",
                                         ".keras", ".msgpack", ".onnx",        ".ot",
                                         ".pt",    ".pth",     ".safetensors", ".tflite"};
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    const std::string extension = entry.path().extension();
    // Other files with these extensions hold tokens or a trainer's settings.
    const bool is_ambiguous = extension == ".bin" || extension == ".npz";
    const bool is_named_so = absl::StrContains(name, "model") || absl::StrContains(name, "weight");
    if (formats.contains(extension) || (is_ambiguous && is_named_so) ||
        name.starts_with("pytorch_model")) {
      return Refusal(folder.string(), " has weights in ", name,
                     ", but Tessera reads only model.safetensors or the files that "
                     "model.safetensors.index.json lists; save the model with save_pretrained");
    }
  }
  if (error) return Refusal("cannot list ", folder.string(), ": ", error.message());
  return absl::OkStatus();
}

// Constant buffers that older files include.
bool IsDispensable(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with("rotary_emb.inv_freq");
}

// torch.compile and DistributedDataParallel put these into the names of what they wrap.
StoredTensors WithoutWrappers(StoredTensors tensors) {
  StoredTensors plain;
  for (auto& [name, stored] : tensors) {
    const std::string key =
        absl::StrReplaceAll(absl::StripPrefix(name, "module."), {{"_orig_mod.", ""}});
    plain[tensors.contains(key) ? name : key] = std::move(stored);
  }
  return plain;
}

// A file with a head of its own, under a config that ties it, would lose that head. Each rank
// compares the values that it reads.
Init::Reader CheckingCopy(const StoredTensor& embedding, const StoredTensor& head) {
  return [=](int64_t first, std::span<float> values) -> absl::Status {
    TESSERA_RETURN_IF_ERROR(embedding.Read(first, values));
    if (head.is_floating() && head.extents == embedding.extents) {
      std::vector<float> copy(values.size());
      TESSERA_RETURN_IF_ERROR(head.Read(first, copy));
      if (std::ranges::equal(copy, values)) return absl::OkStatus();
    }
    return Refusal(head.file->name(), " has an ", kHeadName,
                   " that differs from the embedding, but \"tie_word_embeddings\" is true");
  };
}

// Removes a tensor from `tensors`, and checks it.
absl::StatusOr<StoredTensor> Take(const std::string& name, const Shape& shape, bool is_tied,
                                  StoredTensors& tensors, const fs::path& folder) {
  // A model saved without its head lacks the first part of each name.
  auto entry = tensors.extract(name);
  if (entry.empty()) entry = tensors.extract(name.substr(name.find('.') + 1));
  if (entry.empty() && is_tied) entry = tensors.extract(kHeadName);
  if (entry.empty()) {
    return Refusal("the weights in ", folder.string(), " lack ", name,
                   ", which config.json calls for");
  }
  const StoredTensor& stored = entry.mapped();
  if (!std::ranges::equal(stored.extents, shape.extents())) {
    return Refusal(stored.file->name(), ": ", name, " has shape [",
                   absl::StrJoin(stored.extents, ", "), "], but config.json calls for ",
                   shape.ToString());
  }
  if (!stored.is_floating()) {
    return Refusal(stored.file->name(), ": ", name, " is ", stored.dtype, ", not F32, F16 or BF16");
  }
  return stored;
}

// Reads matrices of `elements` each as if they were one.
Init::Reader Concatenated(std::vector<StoredTensor> matrices, int64_t elements) {
  return [matrices = std::make_shared<const std::vector<StoredTensor>>(std::move(matrices)),
          elements](int64_t first, std::span<float> values) -> absl::Status {
    while (!values.empty()) {
      const int64_t count = std::min(elements - first % elements, std::ssize(values));
      TESSERA_RETURN_IF_ERROR(
          matrices->at(first / elements).Read(first % elements, values.first(count)));
      first += count;
      values = values.subspan(count);
    }
    return absl::OkStatus();
  };
}

absl::Status AttachStack(const Parameter& parameter, StoredTensors& tensors,
                         const fs::path& folder) {
  const Parameter::Stack& stack = parameter.stack();
  const Shape shape = stack.MatrixShape(parameter.shape());
  if (!tensors.contains(stack.NameOf(0)) && std::ranges::any_of(tensors, [](const auto& entry) {
        return entry.first.ends_with(".experts.gate_up_proj");
      })) {
    return Refusal("the weights in ", folder.string(), " have all experts of a layer in one ",
                   "tensor; save the model again with save_original_format=True");
  }
  std::vector<StoredTensor> matrices(stack.count);
  std::set<std::string> files;
  for (int64_t i = 0; i < stack.count; ++i) {
    TESSERA_ASSIGN_OR_RETURN(matrices[i],
                             Take(stack.NameOf(i), shape, /*is_tied=*/false, tensors, folder));
    files.insert(matrices[i].file->name());
  }
  parameter.set_init(Init::From(Concatenated(std::move(matrices), shape.elements()),
                                absl::StrJoin(files, " and ")));
  return absl::OkStatus();
}

absl::Status Attach(const Parameter& parameter, bool is_tied, StoredTensors& tensors,
                    const fs::path& folder) {
  if (parameter.stack()) return AttachStack(parameter, tensors, folder);
  TESSERA_ASSIGN_OR_RETURN(const StoredTensor stored,
                           Take(parameter.name(), parameter.shape(), is_tied, tensors, folder));
  Init::Reader reader = std::bind_front(&StoredTensor::Read, stored);
  if (is_tied && tensors.contains(kHeadName)) {
    reader = CheckingCopy(stored, tensors.extract(kHeadName).mapped());
  }
  parameter.set_init(Init::From(std::move(reader), stored.file->name()));
  return absl::OkStatus();
}

std::string DTypeOfLargest(const StoredTensors& tensors) {
  std::pair<double, std::string> largest;
  for (const auto& [name, stored] : tensors) {
    if (IsDispensable(name)) continue;
    const double elements = std::accumulate(stored.extents.begin(), stored.extents.end(), 1.0,
                                            std::multiplies<double>());
    largest = std::max(largest, {elements, stored.dtype});
  }
  if (largest.second == "F16") return "float16";
  return largest.second == "BF16" ? "bfloat16" : "float32";
}

}  // namespace

absl::StatusOr<AttachedWeights> AttachWeights(const fs::path& folder, const Module& model) {
  const fs::path single = folder / kSingleFile;
  const fs::path index = folder / kIndexFile;
  if (!IsListed(single) && !IsListed(index)) {
    TESSERA_RETURN_IF_ERROR(RefuseOtherWeights(folder));
    return AttachedWeights();
  }
  TESSERA_ASSIGN_OR_RETURN(StoredTensors tensors,
                           IsListed(single) ? OpenSafetensors(single) : OpenIndexed(index));
  std::set<std::string> files;
  for (const auto& [name, stored] : tensors) files.insert(stored.file->name());
  tensors = WithoutWrappers(std::move(tensors));
  const std::string dtype = DTypeOfLargest(tensors);
  std::map<const void*, int> uses;
  model.Walk([&](const Module& module) {
    for (const Parameter& parameter : module.own_parameters()) ++uses[parameter.id()];
  });
  for (const Parameter& parameter : model.Parameters()) {
    TESSERA_RETURN_IF_ERROR(Attach(parameter, uses[parameter.id()] > 1, tensors, folder));
  }
  for (const auto& [name, stored] : tensors) {
    if (IsDispensable(name)) continue;
    return Refusal(stored.file->name(), " has ", name, ", for which config.json has no place");
  }
  return AttachedWeights{{files.begin(), files.end()}, dtype};
}

void NoteUnusedShards(const fs::path& folder, ModelSource& source) {
  if (!IsListed(folder / kSingleFile) || !IsListed(folder / kIndexFile)) return;
  std::set<std::string> names;
  auto index = ReadJsonObject(folder / kIndexFile).value_or(nullptr);
  for (const nlohmann::json& name : index["weight_map"]) {
    if (name.is_string()) names.insert(name.get<std::string>());
  }
  if (names == std::set<std::string>{kSingleFile}) return;
  names.erase(kSingleFile);
  for (const std::string& name : names) source.unused_weight_files.push_back(folder / name);
  source.warnings.push_back(absl::StrCat(
      folder.string(), " has both ", kSingleFile, " and ", kIndexFile, ". A new run starts from ",
      kSingleFile, ", as transformers would; remove that file to use the shards of the index"));
}

}  // namespace tessera
