#include "tessera/runtime/optim/optimizer.h"

#include <algorithm>
#include <set>
#include <utility>

#include "tessera/runtime/optim/step_readback.h"
#include "tessera/runtime/sharding/engine.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/kernels/optimizer.h"
#include "tessera/tensor/kernels/reduce.h"
#include "tessera/tensor/launch.h"

namespace tessera {

using kernels::ExactSum;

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
      auto engine = std::dynamic_pointer_cast<ShardingEngine>(internal::OwnerOf(parameter));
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
    : settings_(std::move(settings)) {
  TESSERA_CHECK(settings_.lr >= 0 && settings_.weight_decay >= 0 && settings_.clip >= 0,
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
      const double usual_decay = parameter.shape().rank() >= 2 ? settings_.weight_decay : 0;
      state->entries.push_back(
          {index, parameter_count_++, set.lr_scale, set.weight_decay.value_or(usual_decay)});
    }
  }
  for (GroupState& state : groups_) state.AllocateMoments(settings_.moments);

  Device& device = mesh_->device();
  const MemoryTag tag{.category = MemoryCategory::kOptimizerState};
  update_counts_ = Tensor::Full(device, {parameter_count_}, kInt64, 0, tag);
  verdict_ = Tensor::Empty(device, {StepDecision::kWords + parameter_count_}, kInt64, tag);
  if (engine->options().offload != Offload::kNone) {
    host_verdict_ = Tensor::Empty(device.host(), verdict_.shape(), kInt64, tag);
    host_squares_ = Tensor::Empty(device.host(), {ExactSum::kWords}, kInt64, tag);
  }
  readback_ = std::make_unique<StepReadback>(device);
  engine->optimizer = lifetime_;
}

Optimizer::~Optimizer() = default;

std::shared_ptr<ShardingEngine> Optimizer::LockEngine() const {
  std::shared_ptr<ShardingEngine> engine = engine_.lock();
  TESSERA_CHECK(engine != nullptr, "the optimizer's Sharding has been destroyed");
  return engine;
}

StepResult Optimizer::Step() {
  const std::shared_ptr<ShardingEngine> engine = LockEngine();
  const NameScope scope(MakeName("the optimizer"));
  engine->FinishGradients();
  engine->scheduler().ReleaseAll();

  const Tensor message = Summarize(*engine);
  const int64_t uses_at = message.elements() - parameter_count_;
  Launch(kernels::DecideStep{.totals = message.Narrow(0, StepTotals::kWords),
                             .uses = message.Narrow(uses_at, parameter_count_),
                             .update_counts = update_counts_,
                             .update_numbers = UpdateNumbersOf(verdict_),
                             .decision = DecisionOf(verdict_),
                             .clip = settings_.clip});
  if (host_verdict_) {
    UpdateOnHost();
  } else {
    UpdateOnDevice();
  }
  StepResult result = readback_->Post(DecisionOf(verdict_), message.Narrow(0, uses_at),
                                      engine->totals().metric_names());
  engine->ClearGradients();
  return result;
}

std::vector<StateTensor> Optimizer::State() {
  const std::shared_ptr<ShardingEngine> engine = LockEngine();
  std::vector<StateTensor> tensors;
  for (const GroupState& state : groups_) {
    const GroupWeights& weights = state.group->weights();
    for (size_t i = 0; i < state.entries.size(); ++i) {
      const Entry& entry = state.entries[i];
      const Parameter& parameter = state.group->parameters()[entry.index];
      tensors.push_back({absl::StrCat(settings_.name, "/updates/", parameter.name()),
                         {},
                         {update_counts_.Narrow(entry.number, 1), 0, mesh_->world().rank() == 0}});
      for (size_t moment = 0; moment < state.moments.size(); ++moment) {
        tensors.push_back(
            {absl::StrCat(settings_.name, "/moment", moment + 1, "/", parameter.name()),
             parameter.shape(),
             {state.moments[moment][i], weights.layout().first_row(entry.index),
              weights.primary()}});
      }
    }
  }
  return tensors;
}

void Optimizer::ZeroGrad() {
  const std::shared_ptr<ShardingEngine> engine = LockEngine();
  TESSERA_CHECK(!engine->scheduler().in_forward_or_backward(),
                "cannot forget gradients during forward or backward");
  engine->ClearGradients();
}

// Returns the sum over all ranks of the `LossTotals` and of, for each parameter, whether the rank
// used it. All are integers, so the order of adding is moot.
Tensor Optimizer::Summarize(ShardingEngine& engine) {
  const World& world = mesh_->world();
  std::vector<int64_t> uses(parameter_count_);
  for (const GroupState& state : groups_) {
    for (const Entry& entry : state.entries) {
      uses[entry.number] = state.gradients().used_here(entry.index) ? 1 : 0;
    }
  }
  const Tensor totals = engine.totals().words();
  Tensor message = Tensor::Empty(mesh_->device(), {totals.elements() + parameter_count_}, kInt64,
                                 {.category = MemoryCategory::kWorkspace});
  Launch(kernels::Copy{totals, message.Narrow(0, totals.elements())});
  Launch(
      kernels::StoreIntegers{std::move(uses), message.Narrow(totals.elements(), parameter_count_)});
  AddSquares(message, engine.options().offload == Offload::kAll);

  if (world.size() > 1) {
    Stream& compute = mesh_->device().compute();
    mesh_->stream().Wait(compute.Record(), "the step's all-reduce reads this rank's totals");
    std::string label = "the step's totals";
    for (const std::string& name : engine.totals().metric_names()) label += ", " + name;
    mesh_->all().AllReduce(label, {&message, 1});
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

void Optimizer::AppendShards(GroupState& state, bool on_host, StepUpdate& update) const {
  const GroupWeights& weights = state.group->weights();
  for (size_t i = 0; i < state.entries.size(); ++i) {
    const Entry& entry = state.entries[i];
    update.shards.push_back({.master = weights.master(entry.index),
                             .gradient = on_host ? state.gradients().rows_on_host(entry.index)
                                                 : state.gradients().rows(entry.index),
                             .copy = settings_.writes_copies ? weights.copy(entry.index) : Tensor(),
                             .index = entry.number,
                             .lr = static_cast<float>(settings_.lr * entry.lr_scale),
                             .weight_decay = static_cast<float>(entry.weight_decay)});
    for (const auto& moment : state.moments) update.shards.back().moments.push_back(moment[i]);
  }
}

// A kernel casts only what it updates. So a copy is current afterwards only if it was before.
bool Optimizer::KeepsCopyCurrent(const GroupState& state) const {
  return settings_.writes_copies && state.group->weights().copy_is_current();
}

void Optimizer::UpdateOnDevice() {
  StepUpdate update{DecisionOf(verdict_), UpdateNumbersOf(verdict_)};
  std::vector<GroupWeights*> stay_current;
  for (GroupState& state : groups_) {
    if (!state.gradients().present()) continue;
    AppendShards(state, /*on_host=*/false, update);
    if (KeepsCopyCurrent(state)) stay_current.push_back(&state.group->weights());
  }
  Update(update);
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
    StepUpdate update{DecisionOf(host_verdict_), UpdateNumbersOf(host_verdict_)};
    AppendShards(state, /*on_host=*/true, update);
    const bool stays_current = KeepsCopyCurrent(state);
    Update(update);
    if (stays_current) state.group->weights().MarkCopyCurrent();
  }
  compute.Wait(copies.Record(), "compute frees or overwrites what a download reads");
}

}  // namespace tessera
