// Recomputation and activation offloading under sharding.
#include "gmock/gmock.h"
#include "tessera/autograd/ops/reduce.h"
#include "tessera/autograd/ops/unary.h"
#include "tessera/runtime/all_gather.h"
#include "tessera/runtime/plan/plan.h"
#include "tessera/tests/runtime/journal.h"
#include "tessera/tests/runtime/rig.h"

namespace tessera::testing {
namespace {

TEST(Activations, NoPolicyChangesABitInAnyMode) {
  for (const Mode& mode : AllModes()) {
    const auto run = [&](const ActivationPolicy& policy) {
      return RunSharded({.model = {.dropout = 0.2F},
                         .steps = 2,
                         .sharding = mode.sharding,
                         .activations = policy},
                        NewTestMesh({.mesh = {.replicas = mode.replicas}, .delay_seed = 1}));
    };
    const Outcome expected = run({});
    for (const ActivationPolicy& policy : {ActivationPolicy{.offload = true},
                                           {.recompute = Recompute::kSelective, .offload = true},
                                           {Recompute::kFull, 2, true}}) {
      EXPECT_TRUE(Agree(run(policy), expected, 0)) << mode.name;
    }
  }
}

// Its last saved tensor comes before `tail` on some ranks, and after it on the others.
class UnevenBlock : public Layer<Variable(Variable)> {
 public:
  std::function<Variable(const Variable&)> tail;
  Linear first{Child("first"), {4, 4}};
  Linear last{Child("last"), {4, 4}};

 private:
  Variable Forward(const Variable& x) override {
    const Variable y = tail(first(x));
    return TestWorld()->rank() % 2 == 0 ? y : ops::Sin(y);
  }
};

TEST(Activations, AllRanksReplayTheSameCollectivesWhateverEachHasSaved) {
  for (const bool is_module : {false, true}) {
    const auto journal = std::make_shared<Journal>();
    const auto mesh = NewTestMesh({.observer = journal});
    UnevenBlock block;
    block.tail = [&](const Variable& x) {
      return is_module ? x + block.last(x.Detach()) : ops::AllGather(x, mesh);
    };
    for (const Parameter& parameter : block.last.Parameters()) parameter.set_frozen(true);
    block.set_recompute(true);
    Sharding sharding(mesh, {});
    for (Module* module : std::vector<Module*>{&block.first, &block.last, &block}) {
      sharding.FullyShard(*module, {.reshard_after_forward = Reshard::kYes});
    }
    Loss{ops::Sum(block(Tensor::Full(mesh->device(), {2, 4}, kFloat32, 1)))}.Backward();
    const std::string gathers = absl::StrCat(std::ranges::count(journal->operations, "all-gather"));
    EXPECT_THAT(TestWorld()->AllGather("gathers", gathers), ::testing::Each(gathers));
    EXPECT_TRUE(gathers != "0" || TestWorld()->size() == 1);
    EXPECT_EQ(mesh->device().memory().live(MemoryCategory::kGatheredParameters), 0);
  }
}

class ZeroTokens : public DataSource {
 public:
  int64_t size() const override { return 64; }
  std::vector<Field> fields() const override {
    return {{"tokens", {kLength}, kInt32}, {"targets", {kLength}, kInt32}};
  }
  absl::Status Read(int64_t /*index*/, std::span<void* const> outputs) const override {
    for (void* output : outputs) std::fill_n(static_cast<int32_t*>(output), kLength, 0);
    return absl::OkStatus();
  }

 private:
  static constexpr int64_t kLength = 128;
};

TEST(Activations, ThePlanHasThePinnedMemoryOfTheRun) {
  const Task task{
      .model = [](const auto&) { return std::make_unique<Toy>(ToyOptions{.hidden = 700}); },
      .data = std::make_shared<ZeroTokens>()};
  const auto mesh = NewTestMesh();
  Device& device = mesh->device();
  const Setting setting{.recipe = {.schedule = {.steps = 4},
                                   .batch = 7,
                                   .micro_batch = 3,
                                   .activations = {.offload = true},
                                   .sharding = {.offload = Offload::kOptimizer}},
                        .kind = device.kind(),
                        .ranks = TestWorld()->size(),
                        .threads = device.traits().threads};
  const Plan plan = PlanRank(task, setting, TestWorld()->rank()).value();
  const auto trainer = Trainer::Create(mesh, task, setting.recipe).value();
  for (int64_t step = 1; step <= 4; ++step) {
    ASSERT_EQ(trainer->Stage(step), absl::OkStatus());
    trainer->Queue(step).Wait();
  }
  EXPECT_GT(device.host().memory().live(MemoryCategory::kActivation), 0);
  EXPECT_EQ(device.host().memory().peak_reserved_bytes, plan.pinned_bytes);
  EXPECT_EQ(device.memory().peak_bytes, plan.peak_bytes);
}

}  // namespace
}  // namespace tessera::testing
