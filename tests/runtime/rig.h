#pragma once

#include <optional>

#include "tessera/runtime/optim/adamw.h"
#include "tessera/runtime/parallel.h"
#include "tessera/tests/runtime/experiment.h"

namespace tessera::testing {

struct RigOptions {
  ToyOptions model;
  ShardingOptions sharding;
  TestMeshOptions mesh;
  std::function<void(Sharding&, Toy&)> shard = ShardByBlocks;
  parallel::Plan plan;
};

// A sharded toy for tests that drive it by hand. Its parts can be destroyed one by one.
struct Rig {
  explicit Rig(const RigOptions& options = {})
      : mesh(NewTestMesh(options.mesh)),
        model(options.model),
        sharding(std::in_place, mesh, options.sharding) {
    if (!options.plan.empty()) {
      EXPECT_EQ(parallel::Apply(*model, mesh, options.plan), absl::OkStatus());
    }
    options.shard(*sharding, *model);
    optimizer.emplace(model->Parameters(), AdamWOptions{.clip = 1});
  }

  Device& device() const { return mesh->device(); }
  int64_t Live(MemoryCategory category) const { return device().memory().live(category); }
  int64_t Gathered() const { return Live(MemoryCategory::kGatheredParameters); }
  Weights weights() { return CollectWeights(mesh->world(), *sharding, model->Parameters()); }

  Loss Forward(int64_t samples = 2) {
    return (*model)(ToyBatch(device(), samples * mesh->data_rank(), samples));
  }
  StepResult Step(int64_t samples = 2) {
    Forward(samples).Backward();
    return optimizer->Step();
  }

  std::shared_ptr<Mesh> mesh;
  std::optional<Toy> model;
  std::optional<Sharding> sharding;
  std::optional<AdamW> optimizer;
};

// For tests of what happens only between ranks.
class SeveralRanks : public ::testing::Test {
 protected:
  void SetUp() override {
    if (ranks() == 1) GTEST_SKIP() << "one rank gathers and reduces nothing";
  }
  static int ranks() { return TestWorld()->size(); }
};

}  // namespace tessera::testing
