#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "tessera/autograd/parameter.h"
#include "tessera/runtime/optim/step_result.h"
#include "tessera/runtime/state.h"
#include "tessera/tensor/step_decision.h"

namespace tessera {

class Mesh;
class ShardingEngine;
namespace internal {
class StepReadback;
}

// Parameters with settings of their own.
struct ParameterSet {
  std::vector<Parameter> parameters;
  double lr_scale = 1;
  // If unset, the optimizer's applies to parameters of two or more dimensions, and none to the
  // rest.
  std::optional<double> weight_decay;
};

// This rank's rows of one parameter, in a step. All tensors have one size, and all but `copy` are
// fp32.
struct ShardUpdate {
  Tensor master;
  Tensor gradient;              // The sum, yet to be scaled.
  std::vector<Tensor> moments;  // They start as zeros.
  Tensor copy;                  // See `Settings::writes_copies`.
  int64_t index = 0;            // Into `update_numbers`.
  float lr = 0;
  float weight_decay = 0;
};

// All of it is on one device: the mesh's, or under offload the host.
struct StepUpdate {
  Tensor decision;  // A `StepDecision`.
  // int64. Which of a parameter's updates this is, from 1; with 0 it must be left as it is.
  Tensor update_numbers;
  std::vector<ShardUpdate> shards;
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
  StepResult Step();
  // Forgets the gradients without a step.
  void ZeroGrad();
  // The moments and the counts of updates, for a checkpoint to save or to load into.
  std::vector<StateTensor> State();

  double lr() const { return settings_.lr; }
  void set_lr(double lr) { settings_.lr = lr; }

 protected:
  struct Settings {
    std::string name;  // Of its kind, in checkpoints.
    double lr = 0;
    double weight_decay = 0;
    double clip = 0;  // On the global norm; 0 for none.
    int moments = 0;  // For each element.
    // Whether `Update` also rounds each new master into `copy`, where that is defined. It saves a
    // pass over the masters.
    bool writes_copies = false;
  };

  Optimizer(const std::vector<ParameterSet>& sets, Settings settings);

  // Queues kernels on the compute stream of the update's device.
  virtual void Update(const StepUpdate& update) const = 0;

 private:
  struct Entry;
  struct GroupState;

  std::shared_ptr<ShardingEngine> LockEngine() const;
  Tensor Summarize(ShardingEngine& engine);
  void AddSquares(const Tensor& message, bool on_host);
  void AppendShards(GroupState& state, bool on_host, StepUpdate& update) const;
  bool KeepsCopyCurrent(const GroupState& state) const;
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
  std::unique_ptr<StepReadback> readback_;  // Goes first, and waits for the last step as it does.
  std::shared_ptr<const void> lifetime_ = std::make_shared<char>();
};

}  // namespace tessera
