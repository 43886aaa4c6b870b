#include "tessera/runtime/optim/rule_state.h"

#include <utility>

#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/launch.h"

namespace tessera::internal {

RuleState::RuleState(const UpdateRule& rule, ParameterGroup& group, std::vector<Entry> entries)
    : rule_(&rule), group_(&group), entries_(std::move(entries)) {
  const GroupWeights& weights = group.weights();
  std::vector<Parameter> parameters;
  parameters.reserve(entries_.size());
  for (const Entry& entry : entries_) parameters.push_back(group.parameters()[entry.index]);
  const Layout layout(parameters, weights.layout().rank(), weights.layout().shards());
  const Tensor master = weights.master(0);
  for (int moment = 0; moment < rule.moments; ++moment) {
    const FlatBuffer buffer = layout.Allocate(
        master.device(), 1, kFloat32,
        {.category = MemoryCategory::kOptimizerState, .owner = master.storage()->tag().owner});
    std::vector<Tensor>& rows = moments_.emplace_back();
    for (size_t i = 0; i < entries_.size(); ++i) {
      Launch(kernels::Fill{.out = rows.emplace_back(layout.OwnRows(buffer, i))});
    }
  }
}

void RuleState::AppendShards(double lr, bool on_host, StepUpdate& update) const {
  const GroupWeights& weights = group_->weights();
  for (size_t i = 0; i < entries_.size(); ++i) {
    const Entry& entry = entries_[i];
    update.shards.push_back({.master = weights.master(entry.index),
                             .gradient = on_host ? gradients().rows_on_host(entry.index)
                                                 : gradients().rows(entry.index),
                             .copy = rule_->writes_copies ? weights.copy(entry.index) : Tensor(),
                             .index = entry.number,
                             .lr = static_cast<float>(lr * entry.lr_scale),
                             .weight_decay = static_cast<float>(entry.weight_decay)});
    for (const auto& moment : moments_) update.shards.back().moments.push_back(moment[i]);
  }
}

bool RuleState::KeepsCopyCurrent() const {
  return rule_->writes_copies && group_->weights().copy_is_current();
}

void RuleState::AppendState(const Tensor& update_counts, bool saves_counts,
                            std::vector<StateTensor>& tensors) const {
  const GroupWeights& weights = group_->weights();
  for (size_t i = 0; i < entries_.size(); ++i) {
    const Entry& entry = entries_[i];
    const Parameter& parameter = group_->parameters()[entry.index];
    tensors.push_back({absl::StrCat(rule_->name, "/updates/", parameter.name()),
                       {},
                       {update_counts.Narrow(entry.number, 1), 0, saves_counts}});
    for (size_t moment = 0; moment < moments_.size(); ++moment) {
      tensors.push_back(
          {absl::StrCat(rule_->name, "/moment", moment + 1, "/", parameter.name()),
           parameter.shape(),
           {moments_[moment][i], weights.layout().first_row(entry.index), weights.primary()}});
    }
  }
}

}  // namespace tessera::internal
