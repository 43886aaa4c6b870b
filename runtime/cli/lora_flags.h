#pragma once

#include "absl/status/status.h"
#include "tessera/autograd/lora.h"
#include "tessera/runtime/flag.h"

namespace tessera {

struct LoraFlags {
  std::optional<int64_t> rank;
  std::optional<double> alpha;
  std::optional<double> dropout;
  std::vector<std::string> targets;

  // They point into this object.
  std::vector<Flag> List();
  // Refuses the others without a rank, and fills in the defaults.
  absl::Status Resolve();
  // Unset without a rank.
  std::optional<lora::Options> ToOptions() const;
};

}  // namespace tessera
