#pragma once

#include "tessera/autograd/lora.h"
#include "tessera/runtime/checkpoint/export.h"
#include "tessera/runtime/train/base_checksums.h"

namespace tessera {

// One export of a LoRA checkpoint. The base comes from the model's init rules, a few MiB at a time.
// Either export reads all of it, and is refused if it is not the run's.
class LoraExport {
 public:
  // `model` has its adapters, and is not sharded. `device` is a CPU. All three outlive this object.
  LoraExport(CheckpointReader& reader, const Model& model, Device& device, uint64_t seed);

  // A Hugging Face folder, with the adapters added to the base's weights in fp32.
  absl::Status WriteMerged(const std::filesystem::path& folder, const ExportOptions& options);
  // A folder for peft.
  absl::Status WriteAdapters(const std::filesystem::path& folder, const lora::Options& lora,
                             const std::string& base_model, const ExportOptions& options);

 private:
  absl::Status CheckHasSaved(const Parameter& parameter) const;
  absl::StatusOr<Tensor> Load(const Parameter& parameter) const;
  // The parameter's tensors in the hub's files. Both add `adapter`, unless that is null.
  std::vector<ExportedTensor> BaseTensors(const Parameter& parameter,
                                          const lora::Adapter* adapter) const;
  absl::Status ReadBase(const Parameter& parameter, const lora::Adapter* adapter,
                        parallel::Range range, const ByteConsumer& consume) const;

  CheckpointReader& reader_;
  const Model& model_;
  Device& device_;
  uint64_t seed_;
  std::map<std::string, ExportedTensor> saved_;
  BaseChecksums base_;
};

}  // namespace tessera
