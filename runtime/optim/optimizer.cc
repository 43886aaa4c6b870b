#include "tessera/runtime/optim/optimizer.h"

#include <algorithm>
#include <set>
#include <utility>

#include "tessera/runtime/sharding/engine.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/kernels/reduce.h"
#include "tessera/tensor/launch.h"

namespace tessera {

using kernels::ExactSum;
using kernels::StepDecision;
using kernels::StepTotals;

struct Optimizer::Entry {
  size_t index = 0;    // In its group.
  int64_t number = 0;  // Among all of the optimizer's parameters.
  double lr_scale = 1;
  double weight_decay = 0;
};

struct Optimizer::GroupState {
  ParameterGroup* group = nullptr;  // Valid while the engine lives.
  std::vector<Entry> entries;
  std::vector<std::vector<Tensor>> moments;  // For each moment, each entry's rows.

  GroupGradients& gradients() const { return *group->gradients(); }

  void AllocateMoments(int count) {
    const GroupWeights& weights = group->weights();
    std::vector<Parameter> parameters;
    parameters.reserve(entries.size());
    for (const Entry& entry : entries) parameters.push_back(group->parameters()[entry.index]);
    const Layout layout(parameters, weights.layout().rank(), weights.layout().shards());
    const Tensor master = weights.master(0);
    for (int moment = 0; moment < count; ++moment) {
      const FlatBuffer buffer = layout.Allocate(
          master.device(), 1, kFloat32,
          {.category = MemoryCategory::kOptimizerState, .owner = master.storage()->tag().owner});
      std::vector<Tensor>& rows = moments.emplace_back();
      for (size_t i = 0; i < entries.size(); ++i) {
        Launch(kernels::Fill{.out = rows.emplace_back(layout.OwnRows(buffer, i))});
      }
    }
  }
};

namespace {

std::shared_ptr<ShardingEngine> EngineOf(const std::vector<ParameterSet>& sets) {
  for (const ParameterSet& set : sets) {
    for (const Parameter& parameter : set.parameters) {
      auto engine = std::dynamic_pointer_cast<ShardingEngine>(parameter.owner());
      TESSERA_CHECK(engine != nullptr, "parameter ", parameter.name(),
                    " is not sharded: call FullyShard before making the optimizer");
      return engine;
    }
  }
  Throw("the optimizer was given no parameters");
}

Tensor DecisionOf(const Tensor& verdict) { return verdict.Narrow(0, StepDecision::kWords); }

Tensor UpdateNumbersOf(const Tensor& verdict) {
  return verdict.Narrow(StepDecision::kWords, verdict.elements() - StepDecision::kWords);
}

}  // namespace

Optimizer::Optimizer(const std::vector<ParameterSet>& sets, Settings settings)
    : settings_(settings) {
  TESSERA_CHECK(settings.lr >= 0 && settings.weight_decay >= 0 && settings.clip >= 0,
                "the learning rate, the weight decay and the clip must not be negative");
  const std::shared_ptr<ShardingEngine> engine = EngineOf(sets);
  TESSERA_CHECK(engine->optimizer.expired(),
                "this Sharding has an optimizer already; give that one several ParameterSets");
  engine_ = engine;
  mesh_ = engine->mesh();

  std::set<const void*> seen;
  for (const ParameterSet& set : sets) {
    for (const Parameter& parameter : set.parameters) {
      TESSERA_CHECK(seen.insert(parameter.id()).second, "the optimizer was given parameter ",
                    parameter.name(), " twice");
      const auto [group, index] = engine->Locate(parameter);
      if (index >= group->trainable()) continue;
      auto state = std::ranges::find(groups_, group, &GroupState::group);
      if (state == groups_.end()) state = groups_.insert(state, {.group = group});
      const double usual_decay = parameter.shape().rank() >= 2 ? settings.weight_decay : 0;
      state->entries.push_back(
          {index, parameter_count_++, set.lr_scale, set.weight_decay.value_or(usual_decay)});
    }
  }
  for (GroupState& state : groups_) state.AllocateMoments(settings.moments);

  Device& device = mesh_->device();
  const MemoryTag tag{.category = MemoryCategory::kOptimizerState};
  update_counts_ = Tensor::Full(device, {parameter_count_}, kInt64, 0, tag);
  verdict_ = Tensor::Empty(device, {StepDecision::kWords + parameter_count_}, kInt64, tag);
  if (engine->options().offload != Offload::kNone) {
    host_verdict_ = Tensor::Empty(device.host(), verdict_.shape(), kInt64, tag);
    host_squares_ = Tensor::Empty(device.host(), {ExactSum::kWords}, kInt64, tag);
  }
  mailbox_ = std::make_unique<StepMailbox>(device, mesh_->world().size());
  engine->optimizer = lifetime_;
}

Optimizer::~Optimizer() = default;

std::shared_ptr<ShardingEngine> Optimizer::LockEngine() const {
  std::shared_ptr<ShardingEngine> engine = engine_.lock();
  TESSERA_CHECK(engine != nullptr, "the optimizer's Sharding has been destroyed");
  return engine;
}

StepResult Optimizer::Step(const Gauges& gauges) {
  const std::shared_ptr<ShardingEngine> engine = LockEngine();
  const NameScope scope(MakeName("the optimizer"));
  engine->FinishGradients();
  engine->scheduler().ReleaseAll();

  const Tensor message = Summarize(*engine, gauges);
  const int64_t gauges_at = StepTotals::kWords + parameter_count_;
  Launch(kernels::DecideStep{.totals = message.Narrow(0, StepTotals::kWords),
                             .uses = message.Narrow(StepTotals::kWords, parameter_count_),
                             .update_counts = update_counts_,
                             .update_numbers = UpdateNumbersOf(verdict_),
                             .decision = DecisionOf(verdict_),
                             .clip = settings_.clip});
  if (host_verdict_) {
    UpdateOnHost();
  } else {
    UpdateOnDevice();
  }
  engine->ClearGradients();
  return mailbox_->Post(DecisionOf(verdict_),
                        message.Narrow(gauges_at, message.elements() - gauges_at));
}

void Optimizer::ZeroGrad() {
  const std::shared_ptr<ShardingEngine> engine = LockEngine();
  TESSERA_CHECK(!engine->scheduler().in_pass(),
                "cannot forget gradients during forward or backward");
  engine->ClearGradients();
}

// Returns the sum over all ranks of: the `StepTotals`; for each parameter, whether the rank used
// it; and each rank's gauges, in a place of their own. All are integers, so the order of adding is
// moot.
Tensor Optimizer::Summarize(ShardingEngine& engine, const Gauges& gauges) {
  const World& world = mesh_->world();
  std::vector<int64_t> uses(parameter_count_);
  for (const GroupState& state : groups_) {
    for (const Entry& entry : state.entries) {
      uses[entry.number] = state.gradients().used_here(entry.index) ? 1 : 0;
    }
  }
  const int64_t gauges_at = StepTotals::kWords + parameter_count_;
  const int64_t count = std::ssize(gauges);
  Tensor message = Tensor::Full(mesh_->device(), {gauges_at + world.size() * count}, kInt64, 0,
                                {.category = MemoryCategory::kWorkspace});
  Launch(kernels::Copy{engine.totals().tensor(), message.Narrow(0, StepTotals::kWords)});
  Launch(kernels::StoreIntegers{std::move(uses),
                                message.Narrow(StepTotals::kWords, parameter_count_)});
  Launch(kernels::StoreIntegers{{gauges.begin(), gauges.end()},
                                message.Narrow(gauges_at + world.rank() * count, count)});
  AddSquares(message, engine.options().offload == Offload::kAll);

  if (world.size() > 1) {
    Stream& compute = mesh_->device().compute();
    mesh_->stream().Wait(compute.Record(), "the step's all-reduce reads this rank's totals");
    mesh_->all().AllReduce("the step's totals", {&message, 1});
    compute.Wait(mesh_->stream().Record(), "the decision reads the totals of all ranks");
  }
  return message;
}

void Optimizer::AddSquares(const Tensor& message, bool on_host) {
  std::vector<In> matrices;
  for (const GroupState& state : groups_) {
    if (!state.gradients().present() || !state.gradients().counts_here()) continue;
    for (const Entry& entry : state.entries)
      matrices.emplace_back(state.gradients().rows(entry.index));
  }
  const Tensor sum = message.Narrow(StepTotals::kSquares, ExactSum::kWords);
  if (!on_host) return Launch(kernels::AddSquares{.matrices = std::move(matrices), .sum = sum});

  Stream& compute = mesh_->device().compute();
  Stream& host = mesh_->device().host().compute();
  host.Wait(compute.Record(), "the norm reads the gradients that were downloaded");
  Launch(kernels::Fill{.out = host_squares_});
  Launch(kernels::AddSquares{.matrices = std::move(matrices), .sum = host_squares_});
  compute.Wait(host.Record(), "the totals take the norm from the host");
  Launch(compute, kernels::Copy{host_squares_, sum});
}

void Optimizer::AppendItems(GroupState& state, bool on_host,
                            std::vector<kernels::UpdateItem>& items) const {
  const GroupWeights& weights = state.group->weights();
  for (size_t i = 0; i < state.entries.size(); ++i) {
    const Entry& entry = state.entries[i];
    const auto moment = [&](size_t which) {
      return which < state.moments.size() ? state.moments[which][i] : Tensor();
    };
    items.push_back({.master = weights.master(entry.index),
                     .gradient = on_host ? state.gradients().rows_on_host(entry.index)
                                         : state.gradients().rows(entry.index),
                     .first_moment = moment(0),
                     .second_moment = moment(1),
                     .copy = weights.copy(entry.index),
                     .index = entry.number,
                     .learning_rate = static_cast<float>(settings_.lr * entry.lr_scale),
                     .weight_decay = static_cast<float>(entry.weight_decay)});
  }
}

// The kernel casts only what it updates. So a copy is current afterwards only if it was before.
void Optimizer::UpdateOnDevice() {
  std::vector<kernels::UpdateItem> items;
  std::vector<GroupWeights*> stay_current;
  for (GroupState& state : groups_) {
    if (!state.gradients().present()) continue;
    AppendItems(state, /*on_host=*/false, items);
    if (state.group->weights().copy_is_current()) stay_current.push_back(&state.group->weights());
  }
  Update(DecisionOf(verdict_), UpdateNumbersOf(verdict_), std::move(items));
  for (GroupWeights* weights : stay_current) weights->MarkCopyCurrent();
}

// Group by group, so that three things overlap: the download of later gradients, the update, and,
// once the next forward starts, the upload of earlier groups.
void Optimizer::UpdateOnHost() {
  Stream& compute = mesh_->device().compute();
  Stream& host = mesh_->device().host().compute();
  Stream& copies = mesh_->stream();
  copies.Wait(host.Record(), "a download overwrites what the last update on the host reads");
  copies.Wait(compute.Record(), "a download reads the decision");
  Launch(copies, kernels::Copy{verdict_, host_verdict_});
  for (GroupState& state : groups_) {
    if (!state.gradients().present()) continue;
    state.gradients().Download();
    host.Wait(copies.Record(), "the update on the host reads a download");
    std::vector<kernels::UpdateItem> items;
    AppendItems(state, /*on_host=*/true, items);
    const bool stays_current = state.group->weights().copy_is_current();
    Update(DecisionOf(host_verdict_), UpdateNumbersOf(host_verdict_), std::move(items));
    if (stays_current) state.group->weights().MarkCopyCurrent();
  }
  compute.Wait(copies.Record(), "compute frees or overwrites what a download reads");
}

}  // namespace tessera
