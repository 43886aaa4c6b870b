#include <malloc.h>

#include <filesystem>

#include "gmock/gmock.h"
#include "tessera/autograd/node.h"
#include "tessera/collectives/collective_log.h"
#include "tessera/tensor/allocator.h"
#include "tessera/tests/runtime/rig.h"
#include "tessera/tests/support/gate.h"
#include "tessera/tests/support/test_device.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using enum MemoryCategory;
using Memory = SeveralRanks;

int64_t GatheredBytesOf(Rig& rig, const Module& module) {
  rig.sharding->Unshard(module);
  const int64_t bytes = rig.Gathered();
  rig.sharding->Reshard(module);
  return bytes;
}

TEST_F(Memory, BackwardLeavesNoUnshardedParameterOrGradient) {
  for (const Offload offload : {Offload::kNone, Offload::kOptimizer, Offload::kAll}) {
    Rig rig({.model = {.tied_head = true}, .sharding = {.offload = offload}});
    for (int step = 0; step < 2; ++step) {
      const Loss loss = rig.Forward();
      EXPECT_GT(rig.Gathered(), 0);
      loss.Backward();
      EXPECT_EQ(rig.Gathered(), 0);
      EXPECT_EQ(rig.Live(kWholeGradient), 0);
      rig.optimizer->Step();
    }
  }
}

TEST_F(Memory, TwoBlocksAreUnshardedAndTwoHaveGradientsBesideTheRoot) {
  for (const bool recompute : {false, true}) {
    Rig rig({.model = {.blocks = 8}});
    for (Module* block : rig.model->blocks()) block->set_recompute(recompute);
    const int64_t most =
        GatheredBytesOf(rig, *rig.model) + 2 * GatheredBytesOf(rig, rig.model->block(0));
    for (int step = 0; step < 3; ++step) rig.Step();
    EXPECT_EQ(rig.device().memory().peak(kGatheredParameters), most);
    EXPECT_EQ(rig.device().memory().peak(kWholeGradient), most);
  }
}

TEST_F(Memory, NoRankHoldsTheUnshardedModelDuringInit) {
  Rig rig({.model = {.width = 120, .hidden = 120}});
  const MemoryStats& memory = rig.device().memory();
  EXPECT_EQ(memory.peak_bytes, memory.live_bytes);
  EXPECT_EQ(memory.peak(kGatheredParameters), 0);
}

TEST_F(Memory, FrozenParametersLoseTheirMasterWeightsOnlyIfAsked) {
  const auto freeze_a_block = [](Sharding& sharding, Toy& toy) {
    for (const Parameter& parameter : toy.block(0).Parameters()) parameter.set_frozen(true);
    ShardByBlocks(sharding, toy);
  };
  Rig with({.sharding = {.compute_dtype = kBFloat16}, .shard = freeze_a_block});
  Rig without({.sharding = {.compute_dtype = kBFloat16, .frozen_without_master = true},
               .shard = freeze_a_block});
  for (int step = 0; step < 2; ++step) {
    EXPECT_EQ(without.Step().Wait().loss, with.Step().Wait().loss);
  }
  const std::vector<Parameter> frozen = without.model->block(0).Parameters();
  EXPECT_EQ(without.sharding->Master(frozen[0]).rows.dtype(), kBFloat16);
  EXPECT_EQ(with.sharding->Master(with.model->block(0).Parameters()[0]).rows.dtype(), kFloat32);
  EXPECT_EQ(without.sharding->State().size() + frozen.size(), with.sharding->State().size());
  EXPECT_LT(without.Live(kParameterShard), with.Live(kParameterShard));
}

TEST_F(Memory, FrozenBlocksAreReshardedAndHaveNoGradientsOrOptimizerState) {
  Rig trainable({.model = {.blocks = 6}});
  Rig rig({.model = {.blocks = 6}, .shard = [](Sharding& sharding, Toy& toy) {
             for (Module* block : toy.blocks()) {
               for (const Parameter& parameter : block->Parameters()) parameter.set_frozen(true);
             }
             ShardByBlocks(sharding, toy);
           }});
  trainable.Step().Wait();
  rig.Forward().Backward();
  EXPECT_EQ(rig.Gathered(), 0);
  EXPECT_EQ(rig.device().memory().peak(kGatheredParameters),
            trainable.device().memory().peak(kGatheredParameters));
  EXPECT_LT(4 * rig.Live(kGradientShard), trainable.Live(kGradientShard));
  EXPECT_LT(4 * rig.Live(kOptimizerState), trainable.Live(kOptimizerState));
}

TEST_F(Memory, AForwardWithNoBackwardLeavesNothingBehind) {
  Rig rig;
  const int64_t before = rig.device().memory().live_bytes;
  rig.Forward();
  EXPECT_EQ(rig.device().memory().live_bytes, before);
  const NoGrad no_grad;
  const Loss kept = rig.Forward();
  EXPECT_EQ(rig.Gathered(), 0);
}

TEST_F(Memory, AForwardThatThrowsLeavesNothingBehind) {
  bool broken = true;
  Rig rig({.model = {.route = [&](Toy& toy, const Variable& x) {
             const Variable y = toy.block(0)(x);
             return toy.block(1)(broken ? Variable() : y);
           }}});
  const int64_t before = rig.device().memory().live_bytes;
  EXPECT_THAT(ErrorOf([&] { rig.Forward(); }), HasSubstr("blocks.1"));
  EXPECT_EQ(rig.device().memory().live_bytes, before);
  broken = false;
  EXPECT_TRUE(rig.Step().Wait().applied);
}

// Bytes for each parameter on the device, as in the table of docs/sharding.md.
TEST(ModelState, FollowsTheZeroFormulas) {
  const double n = TestWorld()->size();
  struct Row {
    int stage;
    Offload offload;
    double fp32;
    double bf16;
  };
  const std::vector<Row> rows = {{0, Offload::kNone, 16, 18},
                                 {1, Offload::kNone, 8 + 8 / n, 6 + 12 / n},
                                 {2, Offload::kNone, 4 + 12 / n, 2 + 16 / n},
                                 {3, Offload::kNone, 16 / n, 18 / n},
                                 {2, Offload::kOptimizer, 4 + 4 / n, 2 + 4 / n},
                                 {3, Offload::kOptimizer, 8 / n, 6 / n},
                                 {3, Offload::kAll, 0, 0}};
  for (const Row& row : rows) {
    for (const DType dtype : {kFloat32, kBFloat16}) {
      Rig rig(
          {.model = {.vocabulary = 60, .width = 180, .hidden = 240, .blocks = 1},
           .sharding = {.compute_dtype = dtype, .zero_stage = row.stage, .offload = row.offload}});
      rig.Forward(1).Backward();
      double parameters = 0;
      for (const Parameter& p : rig.model->Parameters()) parameters += p.shape().elements();
      const double bytes = rig.device().memory().live_bytes - rig.Live(kWorkspace);
      EXPECT_NEAR(bytes / parameters, dtype == kFloat32 ? row.fp32 : row.bf16, 0.15)
          << "stage " << row.stage << ", " << NameOf(dtype);
    }
  }
}

TEST(RunningAhead, DoesNotChangeThePeak) {
  if (TestDeviceKind() != DeviceKind::kCpu) GTEST_SKIP() << "only a CPU stream can be held";
  Rig in_step;
  Rig ahead;
  for (int step = 0; step < 20; ++step) in_step.Step().Wait();
  const Gate gate(ahead.device().compute());
  for (int step = 0; step < 20; ++step) ahead.Step();
  EXPECT_EQ(ahead.device().memory().peak_bytes, in_step.device().memory().peak_bytes);
  EXPECT_EQ(ahead.device().memory().reserved_bytes, in_step.device().memory().reserved_bytes);
}

TEST(OutOfMemoryInBackward, ShowsTheHoldersAndLeavesRoomForASmallerBatch) {
  // Between two blocks is an op whose backward needs 1 MiB for each sample.
  const Route route = [](Toy& toy, const Variable& x) {
    const Variable y = toy.block(0)(x);
    return toy.block(1)(Record("Hungry", y.tensor(), {&y}, [](Gradients& g) {
      Tensor gradient = g.Take();
      Tensor::Empty(gradient.device(), {gradient.shape()[0] * kMiB}, kUInt8);
      g.Give(0, std::move(gradient));
    }));
  };
  const auto options = [&] {
    return RigOptions{.model = {.route = route},
                      .mesh = {.world = World::Alone(), .memory_limit = 80 * kMiB}};
  };
  Rig rig(options());
  const int64_t before = rig.device().memory().live_bytes;
  EXPECT_THAT(ErrorOf([&] { rig.Step(100); }),
              AllOf(HasSubstr("out of memory"), HasSubstr("100"), HasSubstr("activations"),
                    HasSubstr("largest holders"), HasSubstr("blocks.0")));
  EXPECT_EQ(rig.device().memory().live_bytes, before);

  Rig unharmed(options());
  EXPECT_EQ(rig.Step(2).Wait().loss, unharmed.Step(2).Wait().loss);
  EXPECT_EQ(rig.weights(), unharmed.weights());
}

int64_t CountThreads() {
  const std::filesystem::directory_iterator threads("/proc/self/task");
  return std::distance(begin(threads), end(threads));
}

TEST(Lifetime, AHundredEnginesLeaveNothingBehind) {
  World& world = *TestWorld();
  Toy model({.blocks = 1});
  const auto build_train_destroy = [&](Offload offload) {
    std::shared_ptr<Mesh> mesh = NewTestMesh();
    const std::weak_ptr<Device> host = mesh->device().host().weak_from_this();
    {
      Sharding sharding(mesh, {.offload = offload});
      ShardByBlocks(sharding, model);
      AdamW optimizer(model.Parameters(), {});
      model(ToyBatch(mesh->device(), 0, 1)).Backward();
      optimizer.Step();
    }
    EXPECT_EQ(mesh->device().memory().live_bytes, 0);
    EXPECT_EQ(mesh->device().host().memory().live_bytes, 0);
    mesh.reset();
    EXPECT_TRUE(host.expired());
  };
  for (const Offload offload : {Offload::kNone, Offload::kOptimizer}) {
    for (int i = 0; i < 5; ++i) build_train_destroy(offload);  // Libraries fill their caches.
    const int64_t threads = CountThreads();
    const auto heap = static_cast<int64_t>(mallinfo2().uordblks);
    for (int i = 0; i < 100; ++i) build_train_destroy(offload);
    // A thread that has been joined may still be listed for a moment.
    EXPECT_LE(CountThreads(), threads + 3);
    // MPI's free lists grow in steps; one leaked engine a round would be many times this.
    EXPECT_LT(static_cast<int64_t>(mallinfo2().uordblks) - heap, 256 * kKiB);
    EXPECT_EQ(model.hook_count() + model.block(0).hook_count(), 0);
    EXPECT_EQ(world.size() > 1 ? internal::LogOf(world).transports() : 0, 0);
  }
}

TEST(Lifetime, AModelOutlivesItsSharding) {
  Rig rig;
  const Loss graph = rig.Forward();
  rig.sharding.reset();
  EXPECT_EQ(rig.Gathered() + rig.Live(kParameterShard), 0);
  EXPECT_THAT(ErrorOf([&] { rig.Forward(); }), HasSubstr("embedding.weight"));
  EXPECT_THAT(ErrorOf([&] { graph.Backward(); }), HasSubstr("destroyed"));
  EXPECT_THAT(ErrorOf([&] { rig.optimizer->Step(); }), HasSubstr("Sharding has been destroyed"));
}

TEST(Lifetime, AShardingAndAGraphOutliveTheirModel) {
  Rig rig;
  const double norm = Rig().Step().Wait().gradient_norm;
  const Loss graph = rig.Forward();
  rig.model.reset();
  graph.Backward();
  EXPECT_EQ(rig.optimizer->Step().Wait().gradient_norm, norm);
}

TEST(Lifetime, RecomputingAModelThatIsGoneIsAnError) {
  Rig rig;
  rig.model->block(2).set_recompute(true);
  const Loss graph = rig.Forward();
  rig.model.reset();
  EXPECT_THAT(ErrorOf([&] { graph.Backward(); }), HasSubstr("has been destroyed"));
}

TEST(Lifetime, AnOptimizerTakesItsStateWithItAndMayBeReplaced) {
  Rig rig({.sharding = {.offload = Offload::kOptimizer}});
  const StepResult result = rig.Step();
  EXPECT_THAT(ErrorOf([&] { AdamW(rig.model->Parameters(), {}); }), HasSubstr("already"));
  rig.optimizer.reset();
  EXPECT_TRUE(result.Wait().applied);
  EXPECT_EQ(rig.Live(kOptimizerState) + rig.device().host().memory().live(kOptimizerState), 0);
  rig.optimizer.emplace(rig.model->Parameters(), AdamWOptions{});
  EXPECT_TRUE(rig.Step().Wait().applied);
}

}  // namespace
}  // namespace tessera::testing
