#include <cmath>

#include "gmock/gmock.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/runtime/rig.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

using ::testing::HasSubstr;

// In a toy's data, sample 4 has no targets, and its neighbours have 2 and 3.
TEST(Numerics, TheLossIsTheMeanOverAllTargetsHoweverTheyAreSpread) {
  EXPECT_TRUE(MatchesInAllModes({.batch = 7, .micro_batch = 1}));
  EXPECT_TRUE(MatchesInAllModes({.batch = 2, .micro_batch = 3}));
}

TEST(Numerics, AStepWithNoTargetsChangesNothingAndHasNoNaN) {
  Rig rig;
  const Weights before = rig.weights();
  (*rig.model)(ToyBatch(rig.device(), 4, 1)).Backward();
  const StepReport report = rig.optimizer->Step().Wait();
  EXPECT_FALSE(report.applied);
  EXPECT_EQ(report.loss, 0);
  EXPECT_EQ(report.gradient_norm, 0);
  EXPECT_EQ(rig.weights(), before);
}

// Plain SGD, because AdamW would hide a wrong scale.
TEST(Numerics, ClippingCountsEachElementOnceUnderReplicasPaddingAndTies) {
  const Experiment experiment{
      .model = {.tied_head = true, .tied_blocks = true}, .clip = 0.1, .sgd_momentum = 0};
  EXPECT_GT(RunUnsharded(experiment).norms.back(), 2 * experiment.clip);
  EXPECT_TRUE(MatchesInAllModes(experiment));
}

TEST(Numerics, EveryMicroBatchCountsUnderOffload) {
  for (const Offload offload : {Offload::kOptimizer, Offload::kAll}) {
    for (const int stage : {0, 1, 2, 3}) {
      EXPECT_TRUE(Matches({.batch = 13,
                           .micro_batch = 1,
                           .clip = 100,
                           .sgd_momentum = 0,
                           .sharding = {.zero_stage = stage, .offload = offload}}));
    }
  }
}

// The root is resharded after forward, so its padding is zeroed again under saved weights. In stage
// 1 the second micro-batch finds the gradient buffer taken.
TEST(Numerics, APaddedHeadTrainsAsInFloat32AndIsNeverCopied) {
  for (const bool frozen : {false, true}) {
    for (const int stage : {1, 3}) {
      const auto train = [&](DType dtype) {
        Rig rig({.model = {.vocabulary = 67, .width = 16, .blocks = 1, .tied_head = true},
                 .sharding = {.compute_dtype = dtype, .zero_stage = stage},
                 .shard = [&](Sharding& sharding, Toy& toy) {
                   toy.Parameters().front().set_frozen(frozen);
                   sharding.FullyShard(toy, {.reshard_after_forward = Reshard::kYes});
                 }});
        EXPECT_EQ(internal::ZeroRowsOf(rig.model->Parameters().front().value()),
                  dtype == kBFloat16 ? 5 : 0);
        rig.Step();
        rig.sharding->SetGradientSync(GradientSync::kDeferred);
        rig.Forward().Backward();
        return rig.Step().Wait();
      };
      const StepReport padded = train(kBFloat16);
      const StepReport plain = train(kFloat32);
      EXPECT_NEAR(padded.loss / plain.loss, 1, 5e-3);
      EXPECT_NEAR(padded.gradient_norm / plain.gradient_norm, 1, 2e-2);
    }
  }
}

TEST(Numerics, AReproducibleShardingRefusesANondeterministicDevice) {
  const auto mesh =
      Mesh::Create(World::Alone(), Device::Cpu(1, {.nondeterministic = true})).value();
  EXPECT_THAT(ErrorOf([&] { const Sharding sharding(mesh, {.reproducible = true}); }),
              HasSubstr("nondeterministic"));
}

TEST(Numerics, MomentumAndParameterSetsFollowPyTorchsFormulas) {
  EXPECT_TRUE(MatchesInAllModes({.sgd_momentum = 0.9, .two_parameter_sets = true}));
  EXPECT_TRUE(Matches({.two_parameter_sets = true}));
}

TEST(Numerics, DropoutHasTheSameMasksUnderRecomputeAndOnAnyRank) {
  EXPECT_TRUE(Matches({.model = {.dropout = 0.3F}, .activations = {Recompute::kFull}}));
  EXPECT_NE(RunUnsharded({.model = {.dropout = 0.3F}}).losses, RunUnsharded({}).losses);
}

TEST(Numerics, ANonFiniteGradientOnOneRankMakesAllRanksSkipTheStep) {
  for (const Mode& mode : AllModes()) {
    const RigOptions options{.sharding = mode.sharding, .mesh = {.mesh = {mode.replicas}}};
    Rig rig(options);
    const Weights before = rig.weights();
    const Loss loss = rig.Forward();
    // The loss stays finite: only its gradient overflows.
    const float factor = TestWorld()->rank() == TestWorld()->size() - 1 ? 1e30F : 1;
    const Variable zero = ops::Add(loss.sum, ops::Mul(loss.sum.Detach(), -1));
    Loss{ops::Mul(ops::Mul(zero, factor), factor), loss.weight}.Backward();
    EXPECT_FALSE(rig.optimizer->Step().Wait().applied) << mode.name;
    EXPECT_EQ(rig.weights(), before) << mode.name;

    // Nor has it left a trace in the optimizer state or the step count.
    EXPECT_TRUE(rig.Step().Wait().applied) << mode.name;
    Rig unharmed({.sharding = mode.sharding, .mesh = {.mesh = {mode.replicas}}});
    unharmed.Step().Wait();
    EXPECT_EQ(rig.weights(), unharmed.weights()) << mode.name;
  }
}

TEST(Numerics, ZeroGradForgetsGradientsAndLosses) {
  Rig rig;
  rig.Forward(3).Backward();
  rig.optimizer->ZeroGrad();
  const double loss = rig.Step().Wait().loss;
  Rig fresh;
  EXPECT_EQ(fresh.Step().Wait().loss, loss);
  EXPECT_EQ(rig.weights(), fresh.weights());
}

TEST(Numerics, GradientShardsMakeUpTheReportedNorm) {
  Rig rig;
  rig.Forward().Backward();
  double squares = 0;
  for (const Parameter& parameter : rig.model->Parameters()) {
    for (const double value : ToFloats(rig.sharding->Gradient(parameter).rows)) {
      squares += value * value;
    }
  }
  double total = 0;
  for (const auto& text : TestWorld()->AllGather("squares", absl::StrCat(squares))) {
    total += std::stod(text);
  }
  const StepReport report = rig.optimizer->Step().Wait();
  EXPECT_NEAR(std::sqrt(total) / report.weight, report.gradient_norm, 1e-5);
}

TEST(Numerics, InitIsTheSameOnAnyNumberOfRanksAndFollowsTheSeed) {
  const Weights alone = Rig({.mesh = {.world = World::Alone()}}).weights();
  EXPECT_EQ(Rig().weights(), alone);
  EXPECT_NE(Rig({.sharding = {.seed = 1}}).weights(), alone);
}

TEST(Reproducible, HasTheBitsOfOneRankInEveryLayout) {
  for (const DType dtype : {kFloat32, kBFloat16}) {
    Experiment experiment{.model = {.width = 19, .hidden = 37, .tied_head = true, .dropout = 0.1F},
                          .forward =
                              [](const Turn& turn) {
                                turn.model().block(0).uses_spare = turn.micro_batch == 2;
                                return std::vector{turn.model()(turn.batch)};
                              },
                          .batch = 11,
                          .sharding = {.compute_dtype = dtype, .reproducible = true}};
    const Outcome alone = RunSharded(experiment, NewTestMesh({.world = World::Alone()}));
    for (const Mode& mode : AllModes()) {
      if (mode.sharding.offload != Offload::kNone) continue;  // Another device does the sums.
      experiment.sharding.zero_stage = mode.sharding.zero_stage;
      const auto mesh = NewTestMesh({.mesh = {.replicas = mode.replicas}});
      EXPECT_TRUE(Agree(RunSharded(experiment, mesh), alone, 0)) << mode.name;
    }
    experiment.sharding.offload = Offload::kAll;
    EXPECT_TRUE(Agree(RunSharded(experiment, NewTestMesh()),
                      RunSharded(experiment, NewTestMesh({.world = World::Alone()})), 0));
  }
}

TEST(Reproducible, RefusesToAccumulateWithoutSync) {
  Rig rig({.sharding = {.reproducible = true}});
  EXPECT_THAT(ErrorOf([&] { rig.sharding->SetGradientSync(GradientSync::kNone); }),
              HasSubstr("reproducible"));
}

}  // namespace
}  // namespace tessera::testing
