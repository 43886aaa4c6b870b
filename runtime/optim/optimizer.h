#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "tessera/autograd/parameter.h"
#include "tessera/runtime/optim/step_result.h"
#include "tessera/tensor/kernels/optimizer.h"

namespace tessera {

class Mesh;
class ShardingEngine;

// Parameters with settings of their own.
struct ParameterSet {
  std::vector<Parameter> parameters;
  double lr_scale = 1;
  // If unset, the optimizer's applies to parameters of two or more dimensions, and none to the
  // rest.
  std::optional<double> weight_decay;
};

// Updates the shards of one `Sharding`'s parameters. It owns their optimizer state, which lies
// beside the masters: on the device, or on the host if they are offloaded.
class Optimizer {
 public:
  virtual ~Optimizer();
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;

  // Divides the gradients by the total weight of their losses, clips them, updates the parameters
  // that some rank used, and forgets the gradients. If anything is not finite, all ranks skip the
  // update. It only queues work, and costs one small all-reduce.
  StepResult Step(const Gauges& gauges = {});
  // Forgets the gradients without a step.
  void ZeroGrad();

  double lr() const { return settings_.lr; }
  void set_lr(double lr) { settings_.lr = lr; }

 protected:
  struct Settings {
    double lr = 0;
    double weight_decay = 0;
    double clip = 0;  // On the global norm; 0 for none.
    int moments = 0;  // Of each element: 0, 1 or 2.
  };

  Optimizer(const std::vector<ParameterSet>& sets, Settings settings);

  // Queues the update of `items` on the compute stream of their device.
  virtual void Update(const Tensor& decision, const Tensor& update_numbers,
                      std::vector<kernels::UpdateItem> items) const = 0;

 private:
  struct Entry;
  struct GroupState;

  std::shared_ptr<ShardingEngine> LockEngine() const;
  Tensor Summarize(ShardingEngine& engine, const Gauges& gauges);
  void AddSquares(const Tensor& message, bool on_host);
  void AppendItems(GroupState& state, bool on_host, std::vector<kernels::UpdateItem>& items) const;
  void UpdateOnDevice();
  void UpdateOnHost();

  Settings settings_;
  std::weak_ptr<ShardingEngine> engine_;
  std::shared_ptr<Mesh> mesh_;
  std::vector<GroupState> groups_;
  int64_t parameter_count_ = 0;
  Tensor update_counts_;
  Tensor verdict_;       // The `StepDecision`, and then each parameter's update number.
  Tensor host_verdict_;  // These two only with offload.
  Tensor host_squares_;
  std::unique_ptr<StepMailbox> mailbox_;  // Goes first, and waits for the last step as it does.
  std::shared_ptr<const void> lifetime_ = std::make_shared<char>();
};

}  // namespace tessera
