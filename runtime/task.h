#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tessera/autograd/model.h"
#include "tessera/autograd/parallel/plan.h"
#include "tessera/runtime/data/data_source.h"
#include "tessera/runtime/optim/adamw.h"
#include "tessera/runtime/sharding.h"

namespace tessera {

// Extra training state that is updated after each step, such as an EMA of the weights.
class Companion {
 public:
  virtual ~Companion() = default;

  // Called once a step has been queued.
  virtual void AfterStep() = 0;
  // What joins each checkpoint, and comes back on resume.
  virtual std::vector<StateTensor> State() = 0;
};

// Something that a run depends on. It cannot be resumed once that has changed.
struct Input {
  std::string role;  // Unique in the task: "data file 1".
  std::string path;  // It may move.
  // If set, this is compared, and `path` is only a name. Otherwise the file's contents are.
  std::string identity;
  // If set, a new run does not use this input. A run that started with it goes on using it, in
  // place of the input that has this role.
  std::string instead_of;
};

// What to train. Only `model` and `data` are required. The functions are called once for the run,
// and before that a few times on a dry device, to plan it.
struct Task {
  std::function<std::unique_ptr<Model>(const std::shared_ptr<Mesh>&)> model;
  std::shared_ptr<const DataSource> data;
  std::shared_ptr<const DataSource> eval_data;

  double lr = 1e-3;  // Unless --lr is given.
  // AdamW if empty. The options are those of the command line.
  std::function<std::unique_ptr<Optimizer>(Model&, const AdamWOptions&)> optimizer;
  std::function<std::unique_ptr<Companion>(Model&, Sharding&)> companion;

  std::string description;  // Of the model, for the first line of a run.
  std::vector<Input> inputs;
  // By name; they go into checkpoints and exports. A resumed run keeps those that it started with.
  std::map<std::string, std::string> files;

  std::vector<std::string> warnings;  // Printed once, when a job starts.
  // For a plan that cannot see the data, and whose `data` has an arbitrary size.
  bool data_is_placeholder = false;
  std::string base_model;  // The model's folder or name on the hub, for an exported LoRA adapter.
  std::function<int(const Parameter&)> shard_dimension;  // As in `GroupOptions`.
  parallel::Plan parallel_plan;  // For --context-parallel and --tensor-parallel.
};

}  // namespace tessera
