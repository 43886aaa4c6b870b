// Models whose shape has broken other sharded trainers.
#include "gmock/gmock.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/reduce.h"
#include "tessera/tests/runtime/rig.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

using ::testing::HasSubstr;

void Freeze(const Module& module) {
  for (const Parameter& parameter : module.Parameters()) parameter.set_frozen(true);
}

TEST(Graphs, ScalarsAndParametersWithFewerRowsThanRanksTrain) {
  EXPECT_TRUE(MatchesInAllModes({.prepare = [](Toy& toy) { toy.block(1).uses_spare = true; }}));
}

TEST(Graphs, AWeightTiedWithinAGroupHasOneOwner) {
  EXPECT_TRUE(MatchesInAllModes({.model = {.tied_head = true}}));
}

TEST(Graphs, AWeightTiedAcrossGroupsHasOneOwner) {
  EXPECT_TRUE(MatchesInAllModes({.model = {.tied_blocks = true}}));
}

TEST(Graphs, ATieThatNoGroupContainsIsRefusedByName) {
  Toy toy({.tied_blocks = true});
  Sharding sharding(NewTestMesh());
  for (Module* block : toy.blocks()) sharding.FullyShard(*block);
  EXPECT_THAT(std::string(sharding.Materialize().message()), HasSubstr("blocks.0.up"));
}

TEST(Graphs, AModuleCalledTwiceAddsItsGradients) {
  const Route twice = [](Toy& toy, const Variable& x) {
    return toy.block(2)(toy.block(2)(toy.block(0)(toy.block(1)(toy.block(0)(x)))));
  };
  EXPECT_TRUE(MatchesInAllModes({.model = {.route = twice}}));
  EXPECT_TRUE(MatchesInAllModes({.model = {.route = twice}, .activations = {Recompute::kFull}}));
}

TEST(Graphs, TwoForwardsMayComeBeforeTheirBackwards) {
  EXPECT_TRUE(MatchesInAllModes({.forward = [](const Turn& turn) {
    const Batch other = ToyBatch(turn.batch["tokens"].device(), 100 + turn.micro_batch, 3);
    return std::vector{turn.model()(turn.batch), turn.model()(other)};
  }}));
}

TEST(Graphs, TwoModelsShareAStepWithOneLossOrTwo) {
  EXPECT_TRUE(MatchesInAllModes({.models = 2, .forward = [](const Turn& turn) {
                                   const Loss first = turn.models[0](turn.batch);
                                   const Loss second = turn.models[1](turn.batch);
                                   if (turn.step == 1) return std::vector{first, second};
                                   return std::vector{
                                       Loss{ops::Add(first.sum, second.sum), first.weight}};
                                 }}));
}

TEST(Graphs, TheLossMayUseATensorThatEscapedItsModule) {
  const auto forward = [](const Turn& turn) {
    ToyBlock& block = turn.model().block(1);
    block.lets_tensor_escape = true;
    const Loss loss = turn.model()(turn.batch);
    const Variable escaped = std::exchange(block.escaped, {});
    block.lets_tensor_escape = false;
    const Variable penalty = ops::Mul(ops::Sum(ops::Mul(escaped, escaped)), 0.1F);
    return std::vector{Loss{turn.step == 1 ? penalty : ops::Add(loss.sum, penalty), loss.weight}};
  };
  EXPECT_TRUE(MatchesInAllModes({.forward = forward}));
  EXPECT_TRUE(MatchesInAllModes({.forward = forward, .activations = {Recompute::kFull}}));
}

TEST(Graphs, ASkippedLayersPrefetchIsDrainedAndReleased) {
  int64_t skipped = 0;
  const Route skipping = [&](Toy& toy, Variable x) {
    for (int i = 0; i < 3; ++i) x = i == skipped ? x : toy.block(i)(x);
    return x;
  };
  EXPECT_TRUE(MatchesInAllModes({.model = {.route = skipping}, .forward = [&](const Turn& turn) {
                                   skipped = (turn.step + 1) % 3;
                                   return std::vector{turn.model()(turn.batch)};
                                 }}));

  Rig rig({.model = {.route = skipping}});
  for (skipped = 3; skipped >= 0; --skipped) {
    rig.Forward().Backward();
    EXPECT_EQ(rig.Gathered(), 0);
  }
}

TEST(Graphs, AParameterThatSomeRanksLeaveUnusedGetsZerosFromThem) {
  EXPECT_TRUE(MatchesInAllModes({.forward = [](const Turn& turn) {
    turn.model().block(0).uses_spare = turn.micro_batch == 1 && turn.step != 1;
    return std::vector{turn.model()(turn.batch)};
  }}));
}

TEST(Graphs, AParameterThatNoRankUsedIsNotEvenDecayed) {
  Rig rig;
  const Weights before = rig.weights();
  rig.Step();
  const Weights after = rig.weights();
  EXPECT_EQ(after.at("blocks.0.spare"), before.at("blocks.0.spare"));
  EXPECT_NE(after.at("blocks.0.up"), before.at("blocks.0.up"));
}

TEST(Graphs, FrozenParametersStayAsTheyAre) {
  EXPECT_TRUE(MatchesInAllModes({.prepare = [](Toy& toy) {
    toy.Parameters().front().set_frozen(true);
    Freeze(toy.block(0));
    toy.block(1).up().set_frozen(true);
    Freeze(toy.block(2));
  }}));
}

TEST(Graphs, AParameterMayBeFrozenAndThawedBetweenSteps) {
  EXPECT_TRUE(MatchesInAllModes({.forward = [](const Turn& turn) {
    turn.model().block(1).up().set_frozen(turn.step == 1);
    return std::vector{turn.model()(turn.batch)};
  }}));
}

}  // namespace
}  // namespace tessera::testing
