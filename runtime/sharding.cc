#include "tessera/runtime/sharding.h"

#include <utility>

#include "tessera/runtime/sharding/engine.h"
#include "tessera/tensor/error.h"

namespace tessera {
namespace {

std::vector<ShardUnit*> UnitsOf(ShardingEngine& engine, const std::vector<const Module*>& modules) {
  std::vector<ShardUnit*> units;
  units.reserve(modules.size());
  for (const Module* module : modules) units.push_back(&engine.UnitOf(*module));
  return units;
}

LocalRows HandOut(ShardingEngine& engine, Tensor rows, const GroupWeights& weights, size_t index) {
  rows.device().compute().Wait(engine.mesh()->device().compute().Record(),
                               "the caller touches offloaded rows after the device has");
  return weights.AsLocalRows(std::move(rows), index);
}

}  // namespace

Sharding::Sharding(std::shared_ptr<Mesh> mesh, const ShardingOptions& options)
    : engine_(std::make_shared<ShardingEngine>(std::move(mesh), options)) {}

Sharding::~Sharding() = default;

void Sharding::FullyShard(Module& module, GroupOptions options) {
  FullyShard(std::vector{&module}, std::move(options));
}

void Sharding::FullyShard(const std::vector<Module*>& modules, GroupOptions options) {
  engine_->AddUnit(modules, std::move(options));
}

absl::Status Sharding::Materialize() { return engine_->Materialize(); }

void Sharding::SetGradientSync(GradientSync sync) {
  TESSERA_CHECK(sync != GradientSync::kNone || !engine_->options().reproducible,
                "a reproducible run cannot accumulate without sync: the order of the sum would "
                "depend on the number of ranks");
  engine_->scheduler().set_sync(sync);
}

void Sharding::SetReshardAfterForward(const Module& module, tessera::Reshard policy,
                                      int neighbours) {
  engine_->CheckReshard(policy, neighbours);
  GroupOptions& options = engine_->UnitOf(module).options;
  options.reshard_after_forward = policy;
  options.neighbours = neighbours;
}

void Sharding::SetAllReduceHook(const Module& module, AllReduceHook hook) {
  engine_->UnitOf(module).all_reduce_hook = std::move(hook);
}

void Sharding::SetReshardAfterBackward(const Module& module, bool reshard) {
  engine_->UnitOf(module).reshard_after_backward = reshard;
}

void Sharding::SetForwardPrefetch(const Module& module, const std::vector<const Module*>& targets) {
  engine_->UnitOf(module).forward_prefetch = UnitsOf(*engine_, targets);
}

void Sharding::SetBackwardPrefetch(const Module& module,
                                   const std::vector<const Module*>& targets) {
  engine_->UnitOf(module).backward_prefetch = UnitsOf(*engine_, targets);
}

void Sharding::StartUnshard(const Module& module) {
  engine_->RequireMaterialized();
  ShardUnit& unit = engine_->UnitOf(module);
  unit.kept_until_next_use = true;
  unit.ForWeights(&GroupWeights::StartAllGather);
}

void Sharding::Unshard(const Module& module) {
  StartUnshard(module);
  engine_->UnitOf(module).ForWeights(&GroupWeights::FinishAllGather);
}

void Sharding::Reshard(const Module& module) {
  ShardUnit& unit = engine_->UnitOf(module);
  TESSERA_CHECK(unit.active_calls == 0, "cannot reshard ", *unit.name, " while it is running");
  unit.kept_until_next_use = unit.kept_for_backward = false;
  unit.ForWeights(&GroupWeights::Release);
}

LocalRows Sharding::Master(const Parameter& parameter) {
  const auto [group, index] = engine_->Locate(parameter);
  GroupWeights& weights = group->weights();
  weights.FinishAllGather();
  return HandOut(*engine_, weights.master(index), weights, index);
}

LocalRows Sharding::Gradient(const Parameter& parameter) {
  const auto [group, index] = engine_->Locate(parameter);
  engine_->FinishGradients();
  if (index >= group->trainable() || !group->gradients()->present()) return {};
  return HandOut(*engine_, group->gradients()->rows(index), group->weights(), index);
}

std::vector<StateTensor> Sharding::State() {
  std::vector<StateTensor> state;
  for (const Parameter& parameter : engine_->Parameters()) {
    if (!engine_->Locate(parameter).group->weights().has_master()) continue;
    state.push_back({kWeightsPrefix + parameter.name(), parameter.shape(), Master(parameter)});
    state.back().local.stack = parameter.stack();
  }
  return state;
}

}  // namespace tessera
