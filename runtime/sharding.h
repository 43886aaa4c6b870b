#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "tessera/autograd/module.h"
#include "tessera/collectives/mesh.h"
#include "tessera/runtime/sharding/options.h"
#include "tessera/runtime/state.h"

namespace tessera {

class ShardingEngine;

// Shards the parameters of one or more models over a mesh, from the outside:
//
//   Sharding sharding(mesh, {.compute_dtype = kBFloat16});
//   for (Module* block : model.blocks()) sharding.FullyShard(*block);
//   sharding.FullyShard(model);
//
// It owns the parameters' memory and its hooks. It, the model, the optimizer and any graph may be
// destroyed in any order; using what is left gives an error. All ranks make the same calls.
class Sharding {
 public:
  explicit Sharding(std::shared_ptr<Mesh> mesh, const ShardingOptions& options = {});
  ~Sharding();
  Sharding(const Sharding&) = delete;
  Sharding& operator=(const Sharding&) = delete;

  // Makes a group, which is gathered when the module is called. A parameter belongs to the
  // innermost group that contains all its uses, whatever the order of these calls.
  void FullyShard(Module& module, GroupOptions options = {});
  // One group of several modules: one gather and one reduction serve them all.
  void FullyShard(const std::vector<Module*>& modules, GroupOptions options = {});

  // Allocates this rank's shards and fills them by the parameters' init rules. The first use of a
  // parameter does that too, but throws where this returns a status.
  absl::Status Materialize();

  void SetGradientSync(GradientSync sync);
  // If false, the module's group stays gathered from its backward to its next forward or step.
  void SetReshardAfterBackward(const Module& module, bool reshard);
  // The groups to start gathering when the module's forward or backward begins.
  void SetForwardPrefetch(const Module& module, const std::vector<const Module*>& targets);
  void SetBackwardPrefetch(const Module& module, const std::vector<const Module*>& targets);

  // Starts gathering the module's group. It stays gathered until its next call, step or `Reshard`.
  void StartUnshard(const Module& module);
  // Also lets the compute stream use the parameters, outside any call of the module.
  void Unshard(const Module& module);
  void Reshard(const Module& module);

  // The fp32 master. Until the next forward it may be read, and written on all ranks, on the
  // compute stream of its device; the model then sees the new values.
  LocalRows Master(const Parameter& parameter);
  // The gradient of the step's summed loss, not yet divided by its weight. Undefined rows if no
  // backward has reached the parameter's group.
  LocalRows Gradient(const Parameter& parameter);
  // All masters, for a checkpoint to save or to load into.
  std::vector<StateTensor> State();

 private:
  std::shared_ptr<ShardingEngine> engine_;
};

}  // namespace tessera
