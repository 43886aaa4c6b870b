#pragma once

#include <memory>
#include <vector>

#include "tessera/runtime/optim/rule_state.h"
#include "tessera/runtime/optim/step_readback.h"
#include "tessera/runtime/sharding/engine.h"

namespace tessera::internal {

// The part of an optimizer step that is the same for every update rule: the global gradient norm,
// clipping, the decision to skip, and CPU offload. Only the training thread may call it.
class StepCoordinator {
 public:
  // `clip` bounds the global norm; 0 for none.
  StepCoordinator(const std::vector<ParameterSet>& sets, UpdateRule rule, double clip);
  StepCoordinator(const StepCoordinator&) = delete;
  StepCoordinator& operator=(const StepCoordinator&) = delete;

  // As in `Optimizer`.
  StepResult Step(double lr);
  void ZeroGrad();
  std::vector<StateTensor> State();

 private:
  void AllocateState(ShardingEngine& engine, const std::vector<ParameterSet>& sets);
  std::shared_ptr<ShardingEngine> LockEngine() const;
  Tensor AllReduceTotals(ShardingEngine& engine);
  void AddSquaredNorm(const Tensor& totals, bool on_host);
  void UpdateOnDevice(double lr);
  void UpdateOnHost(double lr);

  UpdateRule rule_;
  double clip_;
  std::weak_ptr<ShardingEngine> engine_;
  std::shared_ptr<Mesh> mesh_;
  std::vector<RuleState> states_;
  int64_t parameter_count_ = 0;
  Tensor update_counts_;
  Tensor decision_;       // The `StepDecision`, and then each parameter's update number.
  Tensor host_decision_;  // These two only with offload.
  Tensor host_squares_;
  std::unique_ptr<StepReadback> readback_;  // Destroyed first, as it waits for the last step.
  std::shared_ptr<const void> lifetime_ = std::make_shared<char>();
};

}  // namespace tessera::internal
