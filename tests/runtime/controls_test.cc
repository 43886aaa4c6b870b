// The library's controls, none of which may change what a model learns.
#include "gmock/gmock.h"
#include "tessera/autograd/call.h"
#include "tessera/autograd/ops/activation.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/kernels/elementwise.h"
#include "tessera/tensor/launch.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/runtime/journal.h"
#include "tessera/tests/runtime/rig.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using Shard = std::function<void(Sharding&, Toy&)>;
using Controls = SeveralRanks;

Shard EveryGroupWith(const GroupOptions& options) {
  return [options](Sharding& sharding, Toy& toy) {
    for (Module* block : toy.blocks()) sharding.FullyShard(*block, options);
    sharding.FullyShard(toy, options);
  };
}

Shard ByBlocksAnd(const Shard& more) {
  return [more](Sharding& sharding, Toy& toy) {
    ShardByBlocks(sharding, toy);
    more(sharding, toy);
  };
}

// How many collectives of a kind a step issues, with this many micro-batches.
int64_t CountInAStep(const char* kind, const Shard& shard, int micro_batches = 1,
                     GradientSync accumulation = GradientSync::kFull) {
  const auto journal = std::make_shared<Journal>();
  Rig rig({.mesh = {.observer = journal}, .shard = shard});
  for (int i = 1; i <= micro_batches; ++i) {
    rig.sharding->SetGradientSync(i == micro_batches ? GradientSync::kFull : accumulation);
    rig.Forward().Backward();
  }
  rig.optimizer->Step();
  return std::ranges::count(journal->operations, kind);
}

TEST_F(Controls, ReshardAfterForwardTradesAllGathersForMemory) {
  const Shard always = EveryGroupWith({.reshard_after_forward = Reshard::kYes});
  const Shard never = EveryGroupWith({.reshard_after_forward = Reshard::kNo});
  EXPECT_TRUE(Matches({.shard = always}));
  EXPECT_TRUE(Matches({.shard = never}));
  EXPECT_EQ(CountInAStep("all-gather", always), 4 + 4);
  EXPECT_EQ(CountInAStep("all-gather", ShardByBlocks), 4 + 2);
  EXPECT_EQ(CountInAStep("all-gather", never), 4);
}

TEST_F(Controls, ReshardAfterForwardMayChangeLater) {
  const Shard shard = ByBlocksAnd([](Sharding& sharding, Toy& toy) {
    EXPECT_TRUE(sharding.Materialize().ok());
    sharding.SetReshardAfterForward(toy.block(0), Reshard::kNo);
    EXPECT_THAT(ErrorOf([&] { sharding.SetReshardAfterForward(toy, Reshard::kToNeighbours, 7); }),
                HasSubstr("7 neighbours"));
  });
  EXPECT_TRUE(Matches({.shard = shard}));
  EXPECT_EQ(CountInAStep("all-gather", shard), 4 + 1);
}

TEST_F(Controls, AnotherMethodThanForwardIsShardedAndRecomputed) {
  const auto there_and_back = [](ToyBlock& block, const Variable& x) {
    const Variable hidden = ops::Gelu(ops::Linear(x, block.up()));
    return ops::Linear(hidden, block.up(), {}, ops::WeightLayout::kInputsByOutputs);
  };
  const Route route = [&](Toy& toy, const Variable& x) {
    return toy.block(2)(modules::Call(toy.block(0), there_and_back, toy.block(1)(x)));
  };
  for (const Recompute mode : {Recompute::kNone, Recompute::kFull, Recompute::kSelective}) {
    EXPECT_TRUE(Matches({.model = {.route = route}, .activations = {mode}}));
  }
}

TEST_F(Controls, AnAllReduceHookChangesTheWholeStepsGradientOnce) {
  for (const Mode& mode : AllModes()) {
    std::vector<double> norms;
    for (const float factor : {1.0F, 4.0F}) {
      Rig rig({.sharding = mode.sharding,
               .mesh = {.mesh = {.replicas = mode.replicas}},
               .shard = [](Sharding& sharding, Toy& toy) { sharding.FullyShard(toy); }});
      rig.sharding->SetAllReduceHook(
          *rig.model, [&](Stream& stream, auto parameters, auto gradients) {
            EXPECT_EQ(parameters.size(), gradients.size());
            EXPECT_EQ(parameters.front().name(), "embedding.weight");
            for (const Tensor& each : gradients) {
              Launch(stream, kernels::ScaleAdd{.x = each, .factor = factor, .out = each});
            }
          });
      rig.Forward().Backward();
      norms.push_back(rig.Step().Wait().gradient_norm);
    }
    EXPECT_NEAR(norms[1], 4 * norms[0], 1e-6 * norms[1]) << mode.name;
  }
}

TEST(ShardDimension, ChangesNoResult) {
  const auto last = [](const Parameter&) { return -1; };
  const Shard shard = EveryGroupWith({.shard_dimension = last});
  EXPECT_TRUE(MatchesInAllModes({.model = {.tied_head = true}, .shard = shard}));
  // Here a buffer that was reduced in place takes more gradients.
  EXPECT_TRUE(Matches({.batch = 17,
                       .sharding = {.zero_stage = 1},
                       .shard = shard,
                       .accumulation = GradientSync::kFull,
                       .activations = {Recompute::kFull}}));
  EXPECT_TRUE(Matches({.shard = EveryGroupWith({.reshard_after_forward = Reshard::kToNeighbours,
                                                .neighbours = 1,
                                                .shard_dimension = last})}));
  EXPECT_TRUE(Matches({.sharding = {.zero_stage = 0},
                       .shard = EveryGroupWith({.reshard_after_forward = Reshard::kToNeighbours,
                                                .neighbours = TestWorld()->size(),
                                                .shard_dimension = last})}));
  Rig rig({.shard = shard});
  const LocalRows own = rig.sharding->Master(rig.model->block(0).up());
  EXPECT_EQ(own.dimension, 1);
  EXPECT_EQ(own.rows.shape()[1], 7);
}

TEST(ShardDimension, MustBeOneOfTheParameters) {
  const Shard shard = EveryGroupWith({.shard_dimension = [](const Parameter&) { return 1; }});
  EXPECT_THAT(ErrorOf([&] { Rig({.shard = shard}); }), HasSubstr("along dimension 1"));
}

TEST_F(Controls, ReshardingToNeighboursKeepsTheirShareOfACopy) {
  int64_t unsharded = 0;
  for (int neighbours = 1; neighbours < ranks(); ++neighbours) {
    if (ranks() % neighbours != 0) continue;
    const Shard shard = EveryGroupWith({Reshard::kToNeighbours, neighbours});
    EXPECT_TRUE(Matches({.shard = shard}));
    EXPECT_TRUE(Matches({.shard = shard, .activations = {Recompute::kFull}}));
    Rig rig({.model = {.width = 96, .hidden = 96}, .shard = shard});
    const Loss loss = rig.Forward();
    if (neighbours == 1) unsharded = rig.Gathered();
    EXPECT_LE(std::abs(rig.Gathered() - unsharded / neighbours), unsharded / 50);
    loss.Backward();
    EXPECT_EQ(rig.Gathered(), 0);
  }
  EXPECT_GT(unsharded, 6 * 96 * 96 * sizeof(float));
}

TEST_F(Controls, NotReshardingAfterBackwardSavesTheNextForwardsAllGather) {
  const Shard shard = ByBlocksAnd(
      [](Sharding& sharding, Toy& toy) { sharding.SetReshardAfterBackward(toy.block(0), false); });
  EXPECT_TRUE(Matches({.shard = shard}));
  EXPECT_EQ(CountInAStep("all-gather", shard, 2), 2 * 6 - 1);
}

TEST_F(Controls, UnshardShowsTheFullParameterUntilReshard) {
  Rig rig;
  const Weights weights = rig.weights();
  const ToyBlock& block = rig.model->block(1);
  rig.sharding->Unshard(block);
  EXPECT_EQ(ToFloats(block.up().value().tensor()), weights.at("blocks.1.up"));
  rig.sharding->Reshard(block);
  EXPECT_EQ(rig.Gathered(), 0);
  EXPECT_THAT(ErrorOf([&] { ToFloats(block.up().value().tensor()); }), HasSubstr("blocks.1"));
}

TEST_F(Controls, AnAllGatherMayBeStartedByHand) {
  EXPECT_TRUE(Matches({.forward = [](const Turn& turn) {
    if (turn.sharding != nullptr) turn.sharding->StartUnshard(turn.model().block(2));
    return std::vector{turn.model()(turn.batch)};
  }}));
}

TEST_F(Controls, PrefetchListsReplaceThePredictedOrder) {
  const auto peak_with = [](size_t count) {
    const Shard shard = ByBlocksAnd([&](Sharding& sharding, Toy& toy) {
      const std::vector<const Module*> ahead = {&toy.block(0), &toy.block(1), &toy.block(2)};
      sharding.SetForwardPrefetch(toy, {ahead.begin(), ahead.begin() + count});
      sharding.SetBackwardPrefetch(toy, {});
      for (Module* block : toy.blocks()) {
        sharding.SetForwardPrefetch(*block, {});
        sharding.SetBackwardPrefetch(*block, {});
      }
    });
    EXPECT_TRUE(Matches({.shard = shard}));
    Rig rig({.shard = shard});
    rig.Step();
    return rig.device().memory().peak(MemoryCategory::kGatheredParameters);
  };
  const int64_t block = peak_with(2) - peak_with(0);
  EXPECT_GT(block, 0);
  EXPECT_EQ(peak_with(3), peak_with(0) + 2 * block);
}

TEST_F(Controls, ABackwardPrefetchListAllGathersAhead) {
  const Shard shard = ByBlocksAnd([](Sharding& sharding, Toy& toy) {
    sharding.SetBackwardPrefetch(toy.block(2), {&toy.block(1), &toy.block(0)});
  });
  EXPECT_TRUE(Matches({.shard = shard}));
  Rig listed({.shard = shard});
  Rig usual;
  listed.Step().Wait();
  usual.Step();
  EXPECT_GT(listed.device().memory().peak(MemoryCategory::kGatheredParameters),
            usual.device().memory().peak(MemoryCategory::kGatheredParameters));
}

TEST_F(Controls, AccumulationWithoutSyncReducesOnce) {
  EXPECT_TRUE(Matches({.micro_batch = 1, .accumulation = GradientSync::kNone}));
  EXPECT_EQ(CountInAStep("reduce-scatter", ShardByBlocks, 3, GradientSync::kNone), 4);
  EXPECT_EQ(CountInAStep("reduce-scatter", ShardByBlocks, 3, GradientSync::kFull), 3 * 4);
  EXPECT_TRUE(MatchesInAllModes({.micro_batch = 1, .accumulation = GradientSync::kFull}));
}

TEST_F(Controls, SeveralModulesMakeOneParameterGroup) {
  const Shard shard = [](Sharding& sharding, Toy& toy) {
    sharding.FullyShard({&toy.block(0), &toy.block(1)});
    sharding.FullyShard(toy);
  };
  EXPECT_TRUE(MatchesInAllModes({.shard = shard}));
  EXPECT_EQ(CountInAStep("reduce-scatter", shard), 2);
  EXPECT_EQ(CountInAStep("all-gather", shard), 2);
}

TEST_F(Controls, IgnoredParametersStayUnshardedAndStillTrain) {
  const Shard shard = [](Sharding& sharding, Toy& toy) {
    sharding.FullyShard(toy.block(0), {.ignored = {toy.block(0).up()}});
    sharding.FullyShard(toy);
  };
  EXPECT_TRUE(MatchesInAllModes({.shard = shard}));
  Rig rig({.shard = shard});
  EXPECT_EQ(rig.sharding->Master(rig.model->block(0).up()).rows.shape()[0], 7);
  EXPECT_LT(rig.sharding->Master(rig.model->block(1).up()).rows.shape()[0], 7);
}

TEST_F(Controls, GradientsMayBeReducedInBFloat16) {
  Experiment experiment{.sgd_momentum = 0, .sharding = {.reduce_dtype = kBFloat16}};
  EXPECT_TRUE(Matches(experiment, {}, 2e-2));
  EXPECT_FALSE(Matches(experiment));
}

TEST_F(Controls, EachParameterGroupHasItsOwnPrecision) {
  const Shard shard = [](Sharding& sharding, Toy& toy) {
    sharding.FullyShard(toy.block(1), {.compute_dtype = kBFloat16});
    sharding.FullyShard(toy);
  };
  EXPECT_TRUE(Matches({.sgd_momentum = 0, .shard = shard}, {}, 5e-2));
  Rig rig({.shard = shard});
  EXPECT_EQ(rig.model->block(1).up().value().dtype(), kBFloat16);
  EXPECT_EQ(rig.model->block(0).up().value().dtype(), kFloat32);
  EXPECT_EQ(rig.sharding->Master(rig.model->block(1).up()).rows.dtype(), kFloat32);
}

TEST(MasterWeights, WritingOneChangesWhatTheModelComputesWith) {
  for (Mode mode : AllModes()) {
    mode.sharding.compute_dtype = kBFloat16;
    Rig rig({.sharding = mode.sharding, .mesh = {.mesh = {.replicas = mode.replicas}}});
    rig.Step();
    const ToyBlock& block = rig.model->block(0);
    rig.sharding->Unshard(block);
    Launch(kernels::Fill{.out = rig.sharding->Master(block.up()).rows, .value = 3});
    rig.sharding->Unshard(block);
    EXPECT_THAT(ToFloats(block.up().value().tensor()), Each(3)) << mode.name;
  }
}

TEST(MasterWeights, ABackwardAfterTheStepThatChangedThemIsRefused) {
  for (const Mode& mode : AllModes()) {
    Rig rig({.sharding = mode.sharding, .mesh = {.mesh = {.replicas = mode.replicas}}});
    const Loss stale = rig.Forward();
    rig.Step();
    EXPECT_THAT(ErrorOf([&] { stale.Backward(); }), HasSubstr("overwritten")) << mode.name;
  }
}

}  // namespace
}  // namespace tessera::testing
