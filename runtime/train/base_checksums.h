// A LoRA checkpoint leaves out the frozen base, and has checksums of it instead.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tessera/runtime/sharding.h"

namespace tessera {

// By parameter, a checksum, a space, and `Init::source`. docs/checkpoints.md defines the checksum.
using BaseRecord = std::map<std::string, std::string>;

// Checksums the values that parameters' init rules read, as they are read. The sum does not depend
// on how they are split between ranks, nor on the compute dtype.
class BaseChecksums {
 public:
  // Wraps the init rules of the model's frozen parameters, other than buffers.
  explicit BaseChecksums(const Module& model);

  bool Covers(const Parameter& parameter) const { return entries_.contains(parameter.name()); }

  // Once this process has run each rule over its whole parameter.
  BaseRecord Record() const;
  // Once `sharding` has its values. All ranks call it, and rank 0 gets the record.
  BaseRecord Record(World& world, Sharding& sharding) const;

 private:
  struct Entry {
    Parameter parameter;
    std::shared_ptr<uint64_t> sum;  // Shared with the init rule.
  };

  std::map<std::string, Entry> entries_;
};

// Refuses a base that differs from the one that a checkpoint was trained on, naming the file.
absl::Status CheckSameBase(const BaseRecord& saved, const BaseRecord& now);

}  // namespace tessera
