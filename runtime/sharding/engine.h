#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>

#include "tessera/runtime/loss_totals.h"
#include "tessera/runtime/sharding/scheduler.h"

namespace tessera {

// All that a `Sharding` is. Parameters and the optimizer refer to it weakly, and so notice its end.
class ShardingEngine : public internal::ParameterOwner,
                       public std::enable_shared_from_this<ShardingEngine> {
 public:
  struct Location {
    ParameterGroup* group = nullptr;
    size_t index = 0;
  };

  ShardingEngine(std::shared_ptr<Mesh> mesh, const ShardingOptions& options);
  ~ShardingEngine() override;

  void AddUnit(std::span<Module* const> modules, GroupOptions options);
  absl::Status Materialize();
  // The same, but throws.
  void RequireMaterialized();

  const std::shared_ptr<Mesh>& mesh() const { return mesh_; }
  const ShardingOptions& options() const { return options_; }
  Scheduler& scheduler() { return scheduler_; }
  ShardUnit& UnitOf(const Module& module);
  Location Locate(const Parameter& parameter);
  std::vector<Parameter> Parameters();

  // Completes the step's reductions, and makes compute wait for them.
  void FinishGradients();
  // Starts a new step: forgets the gradients and the losses that they came from.
  void ClearGradients();
  const LossTotals& totals() const { return *totals_; }

  // Lives as long as the one optimizer that consumes the gradients.
  std::weak_ptr<const void> optimizer;

 private:
  ModuleHooks HooksFor(ShardUnit& unit);
  void EndBackward(const BackwardEnd& end);
  absl::Status BuildGroups();
  void AddGroup(ShardUnit& unit, const ShardingOptions& options, std::vector<Parameter> parameters);
  std::string Describe(const std::vector<std::vector<Parameter>>& assigned) const;
  void DestroyGroups();

  std::shared_ptr<Mesh> mesh_;
  ShardingOptions options_;
  PendingReductions pending_;
  std::deque<ShardUnit> units_;
  Scheduler scheduler_;
  std::map<const void*, Location> locations_;
  std::optional<LossTotals> totals_;  // Set once materialized.
};

}  // namespace tessera
