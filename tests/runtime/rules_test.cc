// Several update rules in one step, and rules on whole matrices.
#include <cmath>

#include "gmock/gmock.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/matmul.h"
#include "tessera/autograd/ops/reduce.h"
#include "tessera/autograd/ops/view.h"
#include "tessera/runtime/optim/matrix_owners.h"
#include "tessera/runtime/optim/muon.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/runtime/rig.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

// Uses all that a rule gets. Its last state is the one before it, a step late.
class Thorough : public optim::MatrixRule {
 public:
  Thorough() : MatrixRule("thorough", /*needs_weights=*/true) {}

  std::vector<Shape> StateShapes(const Shape& shape) const override {
    return {{shape[0], shape[0]}, shape, shape};
  }
  Variable Direction(optim::Matrix& m) const override {
    names.push_back(m.name);
    const Variable gram = ops::Matmul(m.gradient, ops::Transpose(m.gradient, 0, 1));
    const Variable late = m.state[2];
    m.state = {m.state[0] + 10 * gram, m.gradient, m.state[1]};
    return ops::Matmul(m.state[0], m.weights) / m.update_number + m.gradient + late;
  }

  mutable std::vector<std::string> names;
};

class Spy : public optim::Rule {
 public:
  Spy() : Rule({.name = "spy"}) {}
  void Update(const StepUpdate& update) const override { shards = update.shards; }

  mutable std::vector<ShardUpdate> shards;
};

// Replaces the rig's optimizer with one that has `rule` for the blocks' `up` matrices.
void UseRule(Rig& rig, const std::shared_ptr<const optim::Rule>& rule) {
  ParameterSet matrices{.rule = rule};
  ParameterSet others;
  for (const Parameter& each : rig.model->Parameters()) {
    (each.name().ends_with(".up") ? matrices : others).parameters.push_back(each);
  }
  rig.optimizer.reset();
  rig.optimizer.emplace(std::vector{matrices, others}, AdamWOptions{.clip = 1});
}

std::vector<float> OwnState(Rig& rig) {
  std::vector<float> values;
  for (const StateTensor& tensor : rig.optimizer->State()) {
    if (tensor.local.rows.dtype() != kFloat32) continue;
    std::ranges::copy(ToFloats(tensor.local.rows), std::back_inserter(values));
  }
  return values;
}

// No rank uses the blocks' `spare` matrices, which must stay as they are.
TEST(Rules, AMatrixRuleGivesWhatItWouldOnOneDevice) {
  EXPECT_TRUE(MatchesInAllModes({.steps = 4, .matrix_rule = std::make_shared<Thorough>()}));
}

TEST(Rules, AMatrixRuleTakesIgnoredParametersAndOtherShardDimensions) {
  const auto shard = [](Sharding& sharding, Toy& toy) {
    sharding.FullyShard(toy.block(0), {.ignored = {toy.block(0).up()}});
    sharding.FullyShard(toy, {.shard_dimension = [](const Parameter&) { return -1; }});
  };
  EXPECT_TRUE(MatchesInAllModes({.matrix_rule = std::make_shared<Thorough>(), .shard = shard}));
}

// Three matrices, as one stack or as a parameter each. The loss is the sum of their cubes.
class ThreeMatrices : public Layer<Loss()> {
 public:
  explicit ThreeMatrices(bool stacked) {
    const auto from = [](int64_t start) {
      return Init::From([start](int64_t first, std::span<float> values) {
        for (float& value : values) value = std::sin(static_cast<float>(start + first++));
        return absl::OkStatus();
      });
    };
    if (stacked) AddParameter("all", {15, 2}, from(0)).set_stack({3, "", ".w"});
    for (int i = 0; i < 3 && !stacked; ++i)
      AddParameter(absl::StrCat(i, ".w"), {5, 2}, from(10 * i));
  }

 private:
  Loss Forward() override {
    const Variable all = ops::Cat({own_parameters().begin(), own_parameters().end()}, 0);
    return {ops::Sum(all * all * all)};
  }
};

TEST(Rules, AMatrixRuleSeesTheMatricesOfAStackOneByOne) {
  const auto train = [](bool stacked, Offload offload) {
    const std::shared_ptr<Mesh> mesh = NewTestMesh({});
    ThreeMatrices model(stacked);
    Sharding sharding(mesh, {.offload = offload});
    sharding.FullyShard(model);
    const auto rule = std::make_shared<Thorough>();
    AdamW optimizer({ParameterSet{.parameters = model.Parameters(), .rule = rule}}, {.clip = 1});
    for (int step = 0; step < 4; ++step) {
      model().Backward();
      optimizer.Step().Wait();
    }
    EXPECT_THAT(rule->names, ::testing::Each(::testing::AnyOf("0.w", "1.w", "2.w")));
    std::vector<float> values;
    for (const auto& [name, each] : CollectWeights(mesh->world(), sharding, model.Parameters())) {
      values.insert(values.end(), each.begin(), each.end());
    }
    return values;
  };
  for (const Offload offload : {Offload::kNone, Offload::kAll}) {
    EXPECT_TRUE(AllClose(train(true, offload), train(false, offload), 1e-6));
  }
}

TEST(Rules, EachMatrixIsWorkedOnOnceAmongAllReplicas) {
  Rig rig({.model = {.blocks = 7}, .sharding = {.zero_stage = 0}});
  const auto rule = std::make_shared<Thorough>();
  UseRule(rig, rule);
  rig.Step().Wait();
  World& world = rig.mesh->world();
  EXPECT_LE(std::ssize(rule->names), CeilDiv(7, world.size()));
  std::string all;
  for (const std::string& each : world.AllGather("counts", std::string(rule->names.size(), 'x'))) {
    all += each;
  }
  EXPECT_EQ(all.size(), 7);
}

TEST(Rules, ASkippedStepChangesNoRulesState) {
  for (const Offload offload : {Offload::kNone, Offload::kAll}) {
    Rig rig({.sharding = {.offload = offload}});
    UseRule(rig, std::make_shared<optim::Muon>());
    rig.Step().Wait();
    const Weights weights = rig.weights();
    const std::vector<float> state = OwnState(rig);
    const Loss loss = rig.Forward();
    Loss{loss.sum * NAN, loss.weight}.Backward();
    EXPECT_FALSE(rig.optimizer->Step().Wait().applied);
    EXPECT_EQ(rig.weights(), weights);
    EXPECT_EQ(OwnState(rig), state);
  }
}

TEST(Rules, ARuleSeesItsParametersNamesShapesAndRows) {
  Rig rig({.sharding = {.compute_dtype = kBFloat16}});
  const auto spy = std::make_shared<Spy>();
  UseRule(rig, spy);
  rig.Step().Wait();
  ASSERT_EQ(spy->shards.size(), 3);
  const ShardUpdate& shard = spy->shards[1];
  const LocalRows own = rig.sharding->Master(rig.model->block(1).up());
  EXPECT_EQ(shard.name, "blocks.1.up");
  EXPECT_EQ(shard.shape, Shape({7, 5}));
  EXPECT_EQ(shard.first_row, own.first_row);
  EXPECT_TRUE(shard.master.Aliases(own.rows));
}

TEST(Rules, ABuiltInRuleIsTheSameForASetAsForItsOptimizer) {
  Rig plain({.sharding = {.compute_dtype = kBFloat16}});
  for (int step = 0; step < 3; ++step) plain.Step().Wait();
  const Weights expected = plain.weights();
  Rig rig({.sharding = {.compute_dtype = kBFloat16}});
  UseRule(rig, std::make_shared<optim::AdamWRule>());
  for (int step = 0; step < 3; ++step) rig.Step().Wait();
  EXPECT_EQ(rig.weights(), expected);
}

TEST(Rules, APlanTellsApartRanksThatRunOtherRulesOnOneShape) {
  if (TestWorld()->size() < 3) GTEST_SKIP() << "it compares three owners";
  Rig rig;
  rig.optimizer.reset();
  const AdamW optimizer(
      {{.parameters = {rig.model->block(0).up(), rig.model->block(1).up()},
        .rule = std::make_shared<optim::Muon>()},
       {.parameters = {rig.model->block(2).up()}, .rule = std::make_shared<optim::Muon>()}},
      {});
  const std::vector<uint64_t> work = internal::WorkOfRanks(optimizer);
  EXPECT_EQ(work[0], work[1]);
  EXPECT_NE(work[0], work[2]);
}

TEST(Rules, MuonRefusesAVector) {
  Rig rig;
  rig.optimizer.reset();
  const std::vector<ParameterSet> sets = {
      {.parameters = rig.model->block(0).Parameters(), .rule = std::make_shared<optim::Muon>()}};
  EXPECT_THAT(ErrorOf([&] { AdamW(sets, {}); }),
              AllOf(HasSubstr("Muon takes matrices"), HasSubstr("blocks.0.gain")));
}

TEST(Rules, OrthogonalizingMapsEachSingularValueThroughTheQuintic) {
  const std::shared_ptr<Device> device = Device::Cpu();
  const auto quintic = [](double x) {
    for (int i = 0; i < 5; ++i) x = 3.4445 * x - 4.775 * std::pow(x, 3) + 2.0315 * std::pow(x, 5);
    return static_cast<float>(x);
  };
  const Variable wide = FromFloats(*device, std::vector<float>{0, 3, 0, 0, 0, -4}, {2, 3});
  const std::vector<float> expected = {0, quintic(0.6), 0, 0, 0, -quintic(0.8)};
  EXPECT_TRUE(AllClose(ToFloats(optim::Orthogonalize(wide, kFloat32).tensor()), expected, 1e-5));
  const Variable tall = optim::Orthogonalize(ops::Transpose(wide, 0, 1), kFloat32);
  EXPECT_TRUE(AllClose(ToFloats(ops::Transpose(tall, 0, 1).tensor()), expected, 1e-5));
  EXPECT_THAT(ToFloats(optim::Orthogonalize(wide * 0, kFloat32).tensor()), ::testing::Each(0));
}

TEST(Rules, OwnersGetLikeCostsInARoundAndLikeTotals) {
  const std::vector<double> costs = {1, 8, 2, 7, 1, 3, 5};
  EXPECT_EQ(internal::AssignOwners(costs, 2),
            (internal::MatrixRounds{{1, 3}, {5, 6}, {2, 0}, {4, -1}}));
}

}  // namespace
}  // namespace tessera::testing
