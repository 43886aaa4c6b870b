#pragma once

#include <memory>
#include <vector>

#include "tessera/runtime/sharding/gradients.h"
#include "tessera/runtime/sharding/weights.h"

namespace tessera {

// Parameters that are all-gathered together and reduced together, like FSDP2's `FSDPParamGroup`.
// While it lives, they are bound to its memory.
class ParameterGroup {
 public:
  // Allocates this rank's shards.
  ParameterGroup(const GroupSetup& setup, std::vector<Parameter> parameters,
                 PendingReductions& pending);
  // No stream may still be using its memory.
  ~ParameterGroup();
  ParameterGroup(const ParameterGroup&) = delete;
  ParameterGroup& operator=(const ParameterGroup&) = delete;

  // Those that were trainable at the start come first, so one index serves weights and gradients.
  const std::vector<Parameter>& parameters() const { return parameters_; }
  size_t trainable() const { return trainable_; }

  GroupWeights& weights() { return weights_; }
  // Null if all parameters are frozen.
  GroupGradients* gradients() { return gradients_.get(); }

 private:
  std::vector<Parameter> parameters_;
  size_t trainable_;
  GroupWeights weights_;
  std::shared_ptr<GroupGradients> gradients_;  // Graphs refer to it weakly.
};

}  // namespace tessera
