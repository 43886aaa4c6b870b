// What users' own models ask of the runtime, beyond parameters and a loss.
#include "gmock/gmock.h"
#include "tessera/runtime/plan/plan.h"
#include "tessera/runtime/profile/timeline.h"
#include "tessera/tessera.h"
#include "tessera/tests/runtime/rig.h"
#include "tessera/tests/support/test_device.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(AllGather, GivesEachRankTheGradientsOfAllRanksLosses) {
  const auto mesh = NewTestMesh();
  const int rank = mesh->world().rank();
  const int ranks = mesh->world().size();
  const Variable x = Variable::Leaf(Tensor::Full(mesh->device(), {1, 2}, kFloat32, rank));
  const Variable all = ops::AllGather(x, mesh);
  const Variable rows = ops::Unsqueeze(ops::Arange(mesh->device(), ranks, kFloat32), 1);
  EXPECT_THAT(ToFloats((all - rows).tensor()), Each(0));
  // The last of several ranks has run out of samples.
  const int counting = std::max(1, ranks - 1);
  const Loss loss{ops::Sum(all * (rows + 1))};
  rank < counting ? loss.Backward() : loss.SkipBackward();
  EXPECT_THAT(ToFloats(x.gradient()), Each(counting * (rank + 1)));
}

TEST(Metrics, AreDividedByTheWeightOfAllRanks) {
  Rig rig;
  const int rank = TestWorld()->rank();
  for (int step = 0; step < 2; ++step) {
    Loss loss = rig.Forward();
    loss.metrics = {{"twice", (loss.sum * 2).tensor()}, {"one", loss.weight}};
    rank == 1 ? loss.SkipBackward() : loss.Backward();
    const StepReport report = rig.optimizer->Step().Wait();
    EXPECT_DOUBLE_EQ(report.metrics.at("twice"), 2 * report.loss);
    EXPECT_EQ(report.metrics.at("one"), 1);
  }
  EXPECT_TRUE(rig.Step().Wait().metrics.empty());
}

class Counter : public Model {
 public:
  std::vector<Module*> blocks() override { return {}; }

  Linear linear{Child("linear"), {1, 1}};
  Parameter calls = AddBuffer("calls", {2}, Init::Constant(300));
  bool peeks = false;

 private:
  Loss Forward(const Batch& batch) override {
    ops::Assign(calls, calls + 1);
    const Variable y = linear(batch["x"]);
    if (peeks) ToFloats(y.tensor());
    return {ops::Sum(y)};
  }
};

TEST(Parameters, TwoOfOneNameAreRefused) {
  Counter first;
  Counter second;
  Sharding sharding(NewTestMesh());
  sharding.FullyShard(first);
  sharding.FullyShard(second);
  EXPECT_THAT(sharding.Materialize().ToString(), HasSubstr("two parameters are named calls"));
}

TEST(Buffers, StayUnshardedAndInFloat32InEveryMode) {
  for (Mode mode : AllModes()) {
    mode.sharding.compute_dtype = kBFloat16;
    const auto mesh = NewTestMesh({.mesh = {mode.replicas}});
    Counter model;
    Sharding sharding(mesh, mode.sharding);
    sharding.FullyShard(model);
    AdamW optimizer(model.Parameters(), {});
    for (int step = 0; step < 3; ++step) {
      model({{{"x", Tensor::Full(mesh->device(), {1, 1}, kFloat32, 1)}}}).Backward();
      optimizer.Step();
    }
    EXPECT_THAT(ToFloats(sharding.Master(model.calls).rows), ElementsAre(303, 303)) << mode.name;
  }
}

// Each call scales by a constant and by the number of calls before it.
class Growing : public Layer<Variable(Variable)> {
 public:
  using Layer::Layer;

  Parameter calls = AddBuffer("calls", {1}, Init::Constant(2));
  Parameter scale = AddBuffer("scale", {1}, Init::Constant(10));

 private:
  Variable Forward(const Variable& x) override {
    Variable y = x * scale * (calls + 0);
    ops::Assign(calls, calls + 1);
    return y;
  }
};

class Twice : public Layer<Variable(Variable)> {
 public:
  Growing inner{Child("inner")};
  Parameter frozen = AddParameter("frozen", {1}, Init::Constant(0));

 private:
  Variable Forward(const Variable& x) override { return inner(inner(x)); }
};

TEST(Buffers, RecomputationNeitherAssignsAgainNorSeesLaterValues) {
  for (const int recomputed : {0, 1, 2, 3}) {
    const auto mesh = NewTestMesh();
    Twice model;
    model.set_recompute((recomputed & 1) != 0);
    model.inner.set_recompute((recomputed & 2) != 0);
    model.frozen.set_frozen(true);
    Sharding sharding(mesh);
    sharding.FullyShard(model);
    const Variable x = Variable::Leaf(Tensor::Full(mesh->device(), {1}, kFloat32, 1));
    Loss{ops::Sum(model(x))}.Backward();
    EXPECT_THAT(ToFloats(x.gradient()), ElementsAre(20 * 30)) << recomputed;
    EXPECT_THAT(ToFloats(model.inner.calls.value().tensor()), ElementsAre(4)) << recomputed;

    EXPECT_THAT(ErrorOf([&] { ops::Assign(model.frozen, x); }), HasSubstr("frozen is not one"));
    const Loss stale{ops::Sum(model(x))};
    ops::Assign(model.inner.scale, x);
    EXPECT_THAT(ErrorOf([&] { stale.Backward(); }), HasSubstr("has been overwritten since"));
  }
}

class Unread : public DataSource {
 public:
  int64_t size() const override { return 10; }
  std::vector<Field> fields() const override { return {{"x", {1}}}; }
  absl::Status Read(int64_t /*index*/, std::span<void* const> /*outputs*/) const override {
    return Refusal("a plan reads no sample");
  }
};

TEST(Plan, SaysWhereAModelReadsAValue) {
  bool peeks = false;
  const Task task{.model =
                      [&](const auto&) {
                        auto model = std::make_unique<Counter>();
                        model->peeks = peeks;
                        return model;
                      },
                  .data = std::make_shared<Unread>()};
  const Setting setting{.recipe = {.schedule = {.steps = 5}}, .ranks = 64};
  const NameScope scope(MakeName("my model"));
  EXPECT_EQ(PlanJob(task, setting).status(), absl::OkStatus());
  peeks = true;
  EXPECT_THAT(PlanJob(task, setting).status().ToString(),
              HasSubstr("reads the value of a tensor (in my model)"));
}

TEST(Timeline, CommunicationIsExposedWhereNoComputeCoversIt) {
  EXPECT_DOUBLE_EQ(ExposedShare({{0, 4}, {6, 10}}, {{1, 2}, {3, 7}, {12, 13}}), 5.0 / 8);
  EXPECT_DOUBLE_EQ(ExposedShare({{2, 8}, {0, 4}, {3, 5}}, {{1, 3}}), 6.0 / 8);
  EXPECT_EQ(ExposedShare({}, {{0, 1}}), 0);
}

}  // namespace
}  // namespace tessera::testing
