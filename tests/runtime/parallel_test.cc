// Context and tensor parallelism on a user's own model, plan and loss.
#include "tessera/runtime/parallel.h"

#include "gmock/gmock.h"
#include "tessera/runtime/train/trainer.h"
#include "tessera/tessera.h"
#include "tessera/tests/runtime/rig.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

using parallel::ColumnWise;
using parallel::RowWise;
using parallel::SequenceWise;

constexpr int64_t kTags = 3;
constexpr int64_t kTaggedLength = 7;  // It needs padding on every mesh.

// Some tokens have no tag.
class TaggedTokens : public DataSource {
 public:
  int64_t size() const override { return 9; }
  std::vector<Field> fields() const override {
    return {{"tokens", {kTaggedLength}, kInt32}, {"tags", {kTaggedLength}, kInt32}};
  }
  absl::Status Read(int64_t index, std::span<void* const> outputs) const override {
    const std::vector<int32_t> drawn = RandomIntegers(kTaggedLength + 1, 13, index);
    for (int64_t i = 0; i < kTaggedLength; ++i) {
      static_cast<int32_t*>(outputs[0])[i] = drawn[i + 1];
      static_cast<int32_t*>(outputs[1])[i] = static_cast<int32_t>(drawn[i] % (kTags + 1) - 1);
    }
    return absl::OkStatus();
  }
};

// It calls its layers one by one, and has twelve heads of two elements.
class Tagger : public Model {
 public:
  std::vector<Module*> blocks() override { return {}; }

 private:
  Loss Forward(const Batch& batch) override {
    const Variable x = embedding_(batch["tokens"]);
    const Variable mixed = ops::CausalAttention(norm_(qkv_(x)), {.head_dim = 2});
    return ops::CrossEntropy(tags_(x + output_(mixed)), parallel::OwnTokens(batch["tags"], -1));
  }

  Embedding embedding_{Child("embedding"), {13, 5}};
  Linear qkv_{Child("qkv"), {5, 72}};
  LayerNorm norm_{Child("norm"), 72};
  Linear output_{Child("output"), {24, 5}};
  Linear tags_{Child("tags"), {5, kTags}};
};

class OwnPlan : public SeveralRanks {
 protected:
  absl::StatusOr<std::unique_ptr<Trainer>> NewTrainer(const MeshOptions& mesh) {
    const Recipe recipe{.schedule = {.peak = 0.05, .steps = 3}, .batch = 5, .micro_batch = 2};
    return Trainer::Create(NewTestMesh({.mesh = mesh}), task_, recipe);
  }

  // Each step's loss, weight and gradient norm.
  std::vector<double> Curve(const MeshOptions& mesh) {
    const auto trainer = NewTrainer(mesh).value();
    std::vector<double> curve;
    for (int64_t step = 1; step <= 3; ++step) {
      EXPECT_EQ(trainer->Stage(step), absl::OkStatus());
      const StepReport report = trainer->Queue(step).Wait();
      curve.insert(curve.end(), {report.loss, report.weight, report.gradient_norm});
    }
    return curve;
  }

  std::vector<parallel::Section> sections_ = {{.heads = 12}, {.heads = 12}, {.heads = 12}};
  Task task_{.model = [](const auto&) { return std::make_unique<Tagger>(); },
             .data = std::make_shared<TaggedTokens>(),
             .parallel_plan = {RowWise("embedding"), ColumnWise("qkv", sections_),
                               ColumnWise("norm", sections_), RowWise("output")}};
};

TEST_F(OwnPlan, WithALossOfItsOwnAModelTrainsAsItDoesUnsplitOnEveryMesh) {
  const std::vector<double> expected = Curve({});
  for (int tensor = 1; tensor <= ranks(); ++tensor) {
    for (int context = tensor == 1 ? 2 : 1; context * tensor <= ranks(); ++context) {
      if (ranks() % (context * tensor) != 0 || 12 % tensor != 0) continue;
      const std::vector<double> curve = Curve({.context = context, .tensor = tensor});
      for (size_t i = 0; i < curve.size(); ++i) {
        EXPECT_NEAR(curve[i] / expected[i], 1, 1e-5) << i << " on " << context << " x " << tensor;
      }
    }
  }
}

TEST_F(OwnPlan, ATaskWithoutOneIsRefused) {
  task_.parallel_plan.clear();
  EXPECT_THAT(std::string(NewTrainer({.context = ranks()}).status().message()),
              ::testing::HasSubstr("need a Task::parallel_plan"));
}

// Its forward is the test's.
struct Probe : Layer<Variable(Tensor)> {
  Embedding embedding{Child("embedding"), {12, 4}};
  Linear up{Child("up"), {4, 24}};
  std::function<void(const Variable& own, const Tensor& indices)> body;

  Variable Forward(const Tensor& indices) override {
    Variable own = embedding(indices);
    body(own, indices);
    return own;
  }
};

TEST_F(OwnPlan, WhatWouldBeWrongOnSomeColumnsOrWithPaddingIsRefused) {
  const auto mesh = NewTestMesh({.mesh = {.tensor = ranks()}});
  Probe model;
  ASSERT_EQ(parallel::Apply(model, mesh, {RowWise("embedding"), ColumnWise("up")}),
            absl::OkStatus());
  Sharding sharding(mesh);
  sharding.FullyShard(model);
  using ::testing::HasSubstr;
  model.body = [&](const Variable& own, const Tensor& indices) {
    const Variable h = model.up(own);
    const auto across = HasSubstr("cannot work across the columns");
    EXPECT_THAT(ErrorOf([&] { ops::Softmax(h); }), across);
    EXPECT_THAT(ErrorOf([&] { ops::Mean(h, -1); }), across);
    EXPECT_THAT(ErrorOf([&] { ops::Max(h, 2); }), across);
    EXPECT_THAT(ErrorOf([&] { ops::AddNorm(h, {}, {}, {}, {}); }), across);
    EXPECT_THAT(ErrorOf([&] { ops::RandN(h.device(), h.shape()); }), across);
    EXPECT_THAT(ErrorOf([&] { ops::Split(h, h.shape()[2] / 2, 2); }), HasSubstr("into sections"));
    const Tensor targets = Tensor::Full(h.device(), {h.shape().rows()}, kInt32, 0);
    EXPECT_THAT(ErrorOf([&] { ops::CrossEntropy(h.tensor().AsMatrix(), targets); }),
                HasSubstr("this rank's own"));
    EXPECT_THAT(ErrorOf([&] { ops::LinearCrossEntropy(own, model.embedding.weight(), indices); }),
                HasSubstr("only its own layer"));
    EXPECT_THAT(ErrorOf([&] { ops::MseLoss(own, own); }), HasSubstr("pad a sequence of 7"));
  };
  model(Tensor::Full(mesh->device(), {2, kTaggedLength}, kInt32, 0));
}

TEST_F(OwnPlan, RandomTensorsAreThoseOfOneRankAndALossWithoutAWeightCountsOnce) {
  const auto mesh = NewTestMesh({.mesh = {.context = ranks()}});
  Probe model;
  ASSERT_EQ(parallel::Apply(model, mesh, {SequenceWise("embedding")}), absl::OkStatus());
  Sharding sharding(mesh);
  sharding.FullyShard(model);
  AdamW optimizer(model.Parameters(), {});
  const auto draw = [&](int64_t tokens) {
    const RandomScope random({.seed = 1});
    const NameScope name(MakeName("noise"));
    return ops::RandN(mesh->device(), {2, tokens, 3}).tensor();
  };
  const Tensor whole = draw(kTaggedLength);
  model.body = [&](const Variable& own, const Tensor& /*indices*/) {
    EXPECT_EQ(ToFloats(draw(own.shape()[1])), ToFloats(parallel::OwnTokens(whole, 0)));
  };
  Loss{ops::Sum(model(Tensor::Full(mesh->device(), {2, kTaggedLength}, kInt32, 0)))}.Backward();
  EXPECT_EQ(optimizer.Step().Wait().weight, 1);
}

// Only a plan is ever applied to it.
struct Parts : Module {
  Embedding embedding{Child("embedding"), {840, 2}};
  Linear wide{Child("wide"), {1, 840}};
  Linear adapted{Child("adapted"), {2, 840}};
  RmsNorm bare{Child("bare"), 840, {.has_weight = false}};
  OutputHead head{Child("head"), embedding.weight(), /*tied=*/true};
};

class PlanRefusals : public SeveralRanks {
 protected:
  std::string Apply(const parallel::Plan& plan) {
    return std::string(parallel::Apply(model_, mesh_, plan).message());
  }

  std::shared_ptr<Mesh> mesh_ = NewTestMesh({.mesh = {.tensor = ranks()}});
  Parts model_;
  const parallel::Plan valid_ = {RowWise("embedding"), ColumnWise("head")};
};

TEST_F(PlanRefusals, EachNamesItsCauseAndChangesNothing) {
  model_.adapted.set_adapter(
      std::make_unique<Linear>(model_.adapted.Child("adapter"), LinearOptions{2, 840}));
  const auto with = [&](const parallel::Style& style) {
    return parallel::Plan{valid_[0], valid_[1], style};
  };
  const auto cannot = [&](const char* module, const auto&... cause) {
    return absl::StrCat("--tensor-parallel ", ranks(), " cannot split ", module, ": ", cause...);
  };
  const char* not_column_wise = "only a Linear, an OutputHead or a Norm with a weight";
  const std::vector<std::pair<parallel::Plan, std::string>> cases = {
      {with(RowWise("ide")), "names \"ide\", which is no module"},
      {with(SequenceWise("head")), "names head twice"},
      {{ColumnWise("wide")}, "names no Embedding"},
      {{RowWise("embedding")}, "must split head like the other modules that use embedding.weight"},
      {{SequenceWise("embedding"), ColumnWise("head")}, "must split head like the other modules"},
      {{ColumnWise("embedding")}, cannot("embedding", not_column_wise)},
      {with(ColumnWise("bare")), cannot("bare", not_column_wise)},
      {with(RowWise("bare")), cannot("bare", "only a Linear or an Embedding can be row-wise")},
      {with(ColumnWise("adapted")), cannot("adapted", "it has an adapter other than LoRA's")},
      {with({"wide", parallel::Style::Kind::kRowWise, {{}}}),
       cannot("wide", "only a column-wise module has sections")},
      {{valid_[0], ColumnWise("head", {{}, {}})},
       cannot("head", "only a Linear or a Norm has sections")},
      {with(ColumnWise("wide", {{.heads = ranks()}, {}})), cannot("wide", "either all of its")},
      {with(ColumnWise("wide", {{.heads = -1}})), cannot("wide", "either all of its")},
      {with(ColumnWise("wide", {{.heads = 2, .query_heads = 3}})),
       cannot("wide", "3 query heads cannot share 2 heads")},
      {with(ColumnWise("wide", {{.heads = ranks() + 1}})),
       cannot("wide", "it must divide the ", ranks() + 1, " query heads")},
      {with(ColumnWise("wide", {{.heads = 11, .query_heads = int64_t{11} * ranks()}})),
       cannot("wide", "its size of 840 is not that of 11 heads")},
      {with(ColumnWise("wide", std::vector<parallel::Section>(11))),
       cannot("wide", "its size of 840 is not that of 11 equal sections")},
      {with(RowWise("wide")), cannot("wide", "a size of 1 leaves some ranks nothing")}};
  for (const auto& [plan, message] : cases) EXPECT_THAT(Apply(plan), ::testing::HasSubstr(message));
  EXPECT_EQ(model_.wide.outputs(), 840);
  EXPECT_EQ(Apply(with(ColumnWise("wide"))), "");
  EXPECT_EQ(model_.wide.outputs(), 840 / ranks());
}

TEST_F(PlanRefusals, ASecondPlan) {
  EXPECT_EQ(Apply(valid_), "");
  EXPECT_EQ(Apply(valid_), "apply a parallel plan once, and before FullyShard");
}

TEST_F(PlanRefusals, APlanForAShardedModel) {
  Sharding sharding(mesh_);
  sharding.FullyShard(model_);
  ASSERT_EQ(sharding.Materialize(), absl::OkStatus());
  EXPECT_EQ(Apply(valid_), "apply a parallel plan once, and before FullyShard");
}

}  // namespace
}  // namespace tessera::testing
