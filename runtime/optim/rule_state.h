#pragma once

#include <vector>

#include "tessera/runtime/optim/update_rule.h"
#include "tessera/runtime/sharding/group.h"

namespace tessera::internal {

// The parameters of one parameter group that a rule updates, and their optimizer state. The state
// is sharded like the fp32 master weights, and is on the same device. The rule outlives this
// object, and the group must be alive during each call.
class RuleState {
 public:
  struct Entry {
    size_t index = 0;    // In its parameter group.
    int64_t number = 0;  // Among all of the optimizer's parameters.
    double lr_scale = 1;
    double weight_decay = 0;
  };

  // Allocates the state, as zeros.
  RuleState(const UpdateRule& rule, ParameterGroup& group, std::vector<Entry> entries);

  const std::vector<Entry>& entries() const { return entries_; }
  GroupGradients& gradients() const { return *group_->gradients(); }

  // Adds this rank's shards to `update`. With `on_host` the gradients are the downloaded ones.
  void AppendShards(double lr, bool on_host, StepUpdate& update) const;
  // Whether the compute-dtype copy of the weights will be current after the next update. The rule
  // casts only what it updates, so the copy has to be current before.
  bool KeepsCopyCurrent() const;
  void MarkCopyCurrent() const { group_->weights().MarkCopyCurrent(); }

  // Adds what a checkpoint holds. `update_counts` is indexed by `Entry::number`, and is the same on
  // all ranks, of which one `saves_counts`.
  void AppendState(const Tensor& update_counts, bool saves_counts,
                   std::vector<StateTensor>& tensors) const;

 private:
  const UpdateRule* rule_;
  ParameterGroup* group_;
  std::vector<Entry> entries_;
  std::vector<std::vector<Tensor>> moments_;  // For each moment, each entry's rows.
};

}  // namespace tessera::internal
