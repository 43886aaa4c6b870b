// Trains a toy twice, sharded and not, to compare the two.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>

#include "gtest/gtest.h"
#include "tessera/runtime/optim/matrix_rule.h"
#include "tessera/runtime/sharding.h"
#include "tessera/runtime/train/activation_policy.h"
#include "tessera/tests/runtime/toy.h"
#include "tessera/tests/support/job.h"

namespace tessera::testing {

// One micro-batch, on whichever rank it runs.
struct Turn {
  std::deque<Toy>& models;
  Batch batch;
  int64_t step = 0;
  int64_t micro_batch = 0;       // Its number within the step.
  Sharding* sharding = nullptr;  // Null in the unsharded run.

  Toy& model() const { return models.front(); }
};

void ShardByBlocks(Sharding& sharding, Toy& model);

struct Experiment {
  ToyOptions model;
  int models = 1;
  std::function<void(Toy&)> prepare = [](Toy&) {};
  // Runs forward. Backward follows for each loss in turn.
  std::function<std::vector<Loss>(const Turn&)> forward = [](const Turn& turn) {
    return std::vector{turn.model()(turn.batch)};
  };
  int64_t steps = 3;
  int64_t batch = 9;
  int64_t micro_batch = 2;
  int64_t length = 4;
  double clip = 0.25;
  std::optional<double> sgd_momentum;  // AdamW if unset.
  bool two_parameter_sets = false;     // The first parameter gets half the rate and more decay.
  // If set, it updates the blocks' matrices.
  std::shared_ptr<const optim::MatrixRule> matrix_rule;

  // None of these may change the result.
  ShardingOptions sharding;
  std::function<void(Sharding&, Toy&)> shard = ShardByBlocks;
  GradientSync accumulation = GradientSync::kDeferred;
  ActivationPolicy activations;
  parallel::Plan plan;  // For a mesh with context or tensor parallelism.
};

using Weights = std::map<std::string, std::vector<float>>;

struct Outcome {
  std::vector<float> losses;
  std::vector<float> norms;
  Weights weights;
};

Outcome RunSharded(const Experiment& experiment, const std::shared_ptr<Mesh>& mesh);
// With none of the runtime's code: plain leaves, and the optimizer in doubles on the host.
Outcome RunUnsharded(const Experiment& experiment);

// The fp32 master weights, assembled from all ranks. Fails the test if replicas differ in a bit.
Weights CollectWeights(World& world, Sharding& sharding, const std::vector<Parameter>& parameters);

::testing::AssertionResult Agree(const Outcome& actual, const Outcome& expected, double tolerance);

// Whether the sharded run equals the unsharded one to rounding.
::testing::AssertionResult Matches(const Experiment& experiment, const TestMeshOptions& mesh = {},
                                   double tolerance = 1e-5);

// Each way to lay out a model that fits the number of ranks.
struct Mode {
  std::string name;
  ShardingOptions sharding;
  int replicas = 1;
};
std::vector<Mode> AllModes();
// The same as `Matches`, in all of them.
::testing::AssertionResult MatchesInAllModes(Experiment experiment);

}  // namespace tessera::testing
