#include "tessera/runtime/checkpoint/lora_export.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "tessera/runtime/checkpoint/bytes.h"
#include "tessera/tensor/io/json.h"
#include "tessera/tensor/kernels/elementwise.h"
#include "tessera/tensor/kernels/gemm.h"
#include "tessera/tensor/launch.h"
#include "tessera/tensor/transfer.h"

namespace tessera {
namespace {

bool IsTransposed(const lora::Adapter& adapter) {
  return adapter.base().layout() == ops::WeightLayout::kInputsByOutputs;
}

// Adds the rows of B A from `first` on to those of a weight, or of its transpose to a transposed
// one.
void AddProduct(const Tensor& a, const Tensor& b, bool transposed, int64_t first,
                const Tensor& rows) {
  const int64_t count = rows.shape()[0];
  Launch(kernels::Gemm{.a = transposed ? a : b.Narrow(first, count),
                       .b = transposed ? b : a,
                       .c = Destination{rows, /*accumulate=*/true},
                       .m = count,
                       .n = rows.shape()[1],
                       .k = a.shape()[0],
                       .transpose_a = transposed,
                       .transpose_b = transposed,
                       .a_column = transposed ? first : 0});
}

// The last name in a layer's path; the last two if that alone would also name routed experts.
std::string TargetFor(const std::string& path, const std::set<std::string>& stack_suffixes) {
  size_t dot = path.rfind('.');
  if (dot != std::string::npos && stack_suffixes.contains(path.substr(dot) + ".weight")) {
    dot = path.rfind('.', dot - 1);
  }
  return path.substr(dot + 1);
}

std::string PeftConfig(const Model& model, const lora::Options& lora, const std::string& base_model,
                       bool is_language_model) {
  const std::vector<const lora::Adapter*> adapters = lora::AdaptersOf(model);
  std::set<std::string> stack_suffixes;
  for (const Parameter& each : model.Parameters()) stack_suffixes.insert(each.stack().suffix);
  std::set<std::string> targets(lora.targets.begin(), lora.targets.end());
  for (const lora::Adapter* adapter : adapters) {
    if (lora.targets.empty()) targets.insert(TargetFor(adapter->path(), stack_suffixes));
  }
  nlohmann::json config = {{"peft_type", "LORA"},
                           {"r", lora.rank},
                           {"lora_alpha", lora.alpha.value_or(2 * lora.rank)},
                           // Without the digits that widening a float would add.
                           {"lora_dropout", std::stod(absl::StrCat(lora.dropout))},
                           {"target_modules", targets},
                           {"fan_in_fan_out", IsTransposed(*adapters.front())},
                           {"bias", "none"},
                           {"inference_mode", true}};
  if (is_language_model) config["task_type"] = "CAUSAL_LM";
  if (!base_model.empty()) config["base_model_name_or_path"] = base_model;
  return DumpJson(config, 2) + "\n";
}

}  // namespace

LoraExport::LoraExport(CheckpointReader& reader, const Model& model, Device& device, uint64_t seed)
    : reader_(reader),
      model_(model),
      device_(device),
      seed_(seed),
      saved_(SavedWeights(reader)),
      base_(model) {}

absl::Status LoraExport::CheckHasSaved(const Parameter& parameter) const {
  const auto saved = saved_.find(parameter.name());
  if (saved != saved_.end() && saved->second.shape == parameter.shape()) return absl::OkStatus();
  return Refusal("the checkpoint lacks the model's ", parameter.name(), " of shape ",
                 parameter.shape().ToString());
}

absl::StatusOr<Tensor> LoraExport::Load(const Parameter& parameter) const {
  TESSERA_RETURN_IF_ERROR(CheckHasSaved(parameter));
  Tensor tensor = Tensor::Empty(device_, parameter.shape(), kFloat32);
  TESSERA_RETURN_IF_ERROR(
      saved_.at(parameter.name()).read([&](int64_t offset, std::string_view bytes) {
        UploadBytes(bytes.data(), AsBytes(tensor).Narrow(offset, std::ssize(bytes)));
        return absl::OkStatus();
      }));
  return tensor;
}

std::vector<ExportedTensor> LoraExport::BaseTensors(const Parameter& parameter,
                                                    const lora::Adapter* adapter) const {
  return AsHubTensors(parameter.name(), parameter.shape(), parameter.stack(),
                      std::bind_front(&LoraExport::ReadBase, this, parameter, adapter));
}

absl::Status LoraExport::ReadBase(const Parameter& parameter, const lora::Adapter* adapter,
                                  parallel::Range range, const ByteConsumer& consume) const {
  Tensor a, b;
  if (adapter != nullptr) {
    TESSERA_ASSIGN_OR_RETURN(a, Load(adapter->a()));
    TESSERA_ASSIGN_OR_RETURN(b, Load(adapter->b()));
    Launch(kernels::ScaleAdd{.x = b, .factor = adapter->scale(), .out = b});
  }
  const Shape& shape = parameter.shape();
  if (shape.elements() == 0) return absl::OkStatus();
  const int64_t columns = shape.rank() == 0 ? 1 : shape.elements() / shape[0];
  const int64_t rows_at_once = CeilDiv(kMiB, columns);
  std::string bytes;
  for (int64_t first = range.first; first < range.end(); first += rows_at_once) {
    const Tensor rows =
        Tensor::Empty(device_, {std::min(rows_at_once, range.end() - first), columns}, kFloat32);
    TESSERA_RETURN_IF_ERROR(parameter.init().Fill(rows, first * columns, seed_, parameter.name()));
    if (adapter != nullptr) AddProduct(a, b, IsTransposed(*adapter), first, rows);
    bytes.resize(rows.bytes());
    DownloadBytes(rows, bytes.data());
    TESSERA_RETURN_IF_ERROR(consume((first - range.first) * columns * SizeOf(kFloat32), bytes));
  }
  return absl::OkStatus();
}

absl::Status LoraExport::WriteMerged(const std::filesystem::path& folder,
                                     const ExportOptions& options) {
  std::map<const void*, const lora::Adapter*> adapter_of;
  for (const lora::Adapter* each : lora::AdaptersOf(model_)) {
    adapter_of[each->base().weight().id()] = each;
  }
  std::vector<ExportedTensor> tensors;
  for (const Parameter& parameter : model_.Parameters()) {
    if (base_.Covers(parameter)) {
      std::ranges::move(BaseTensors(parameter, adapter_of[parameter.id()]),
                        std::back_inserter(tensors));
    } else if (parameter.is_buffer()) {
      TESSERA_RETURN_IF_ERROR(CheckHasSaved(parameter));
      tensors.push_back(saved_.at(parameter.name()));
    }
  }
  return ExportFolder::Write(reader_, folder, options, [&](const ExportFolder& out) {
    TESSERA_RETURN_IF_ERROR(
        WriteHubWeights(tensors, out.path, *out.dtype, options.max_shard_bytes));
    return CheckSameBase(reader_.manifest().base, base_.Record());
  });
}

absl::Status LoraExport::WriteAdapters(const std::filesystem::path& folder,
                                       const lora::Options& lora, const std::string& base_model,
                                       const ExportOptions& options) {
  const std::vector<const lora::Adapter*> adapters = lora::AdaptersOf(model_);
  std::vector<ExportedTensor> tensors;
  for (const lora::Adapter* adapter : adapters) {
    for (const Parameter& parameter : adapter->own_parameters()) {
      TESSERA_RETURN_IF_ERROR(CheckHasSaved(parameter));
      tensors.emplace_back(saved_.at(parameter.name())).name.insert(0, "base_model.model.");
    }
  }
  return ExportFolder::Write(reader_, folder, options, [&](ExportFolder& out) {
    for (const Parameter& parameter : model_.Parameters()) {
      if (!base_.Covers(parameter) || !parameter.init().reader()) continue;
      for (const ExportedTensor& tensor : BaseTensors(parameter, nullptr)) {
        TESSERA_RETURN_IF_ERROR(
            tensor.read([](int64_t, std::string_view) { return absl::OkStatus(); }));
      }
    }
    TESSERA_RETURN_IF_ERROR(CheckSameBase(reader_.manifest().base, base_.Record()));
    // With a config, transformers would look for a whole model.
    const bool had_config = out.files.erase("config.json") > 0;
    out.files["adapter_config.json"] = PeftConfig(model_, lora, base_model, had_config);
    return WriteTensors(tensors, out.path / kAdapterWeightsFile, *out.dtype);
  });
}

}  // namespace tessera
