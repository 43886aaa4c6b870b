// The trainer and its loop, on a user's own task.
#include "gmock/gmock.h"
#include "tessera/runtime/train/loop.h"
#include "tessera/tessera.h"
#include "tessera/tests/runtime/scratch.h"
#include "tessera/tests/support/job.h"

namespace tessera::testing {
namespace {

class Indices : public DataSource {
 public:
  int64_t size() const override { return 13; }
  std::vector<Field> fields() const override { return {{"x", {1}}}; }
  absl::Status Read(int64_t index, std::span<void* const> outputs) const override {
    *static_cast<float*>(outputs[0]) = static_cast<float>(index);
    return absl::OkStatus();
  }
};

// Its metric is the sum of all ranks' samples in a micro-batch.
class Gatherer : public Model {
 public:
  explicit Gatherer(std::shared_ptr<Mesh> mesh) : mesh_(std::move(mesh)) {}
  std::vector<Module*> blocks() override { return {}; }

 private:
  Loss Forward(const Batch& batch) override {
    const Variable x = Variable(batch["x"]) * (batch.is_stand_in ? 0 : 1);
    const Tensor padding = Tensor::Full(x.device(), {batch.micro_batch, 1}, kFloat32, 0);
    const Variable padded = ops::Narrow(ops::Cat({x, padding}, 0), 0, 0, batch.micro_batch);
    return {.sum = ops::Sum(linear_(x)),
            .metrics = {{"all", ops::Sum(ops::AllGather(padded, mesh_)).tensor()}}};
  }

  std::shared_ptr<Mesh> mesh_;
  Linear linear_{Child("linear"), {1, 1}};
};

class Training : public ::testing::Test {
 protected:
  std::unique_ptr<Trainer> NewTrainer(int64_t batch, int64_t micro_batch) {
    const Recipe recipe{.schedule = {.steps = 5},
                        .batch = batch,
                        .micro_batch = micro_batch,
                        .shuffle = false,
                        .eval_every = 1};
    return Trainer::Create(NewTestMesh(), task_, recipe).value();
  }

  Task task_{.model = [](const auto& mesh) { return std::make_unique<Gatherer>(mesh); },
             .data = std::make_shared<Indices>(),
             .eval_data = std::make_shared<Indices>()};
};

TEST_F(Training, ABatchSaysEnoughToAllGatherUnequalMicroBatches) {
  const int64_t batch = TestWorld()->size() == 1 ? 3 : 4;
  const auto trainer = NewTrainer(batch, 3);
  ASSERT_EQ(trainer->Stage(2), absl::OkStatus());
  EXPECT_EQ(trainer->Queue(2).Wait().metrics.at("all"), batch == 3 ? 3 + 4 + 5 : 4 + 5 + 6 + 7);
}

TEST_F(Training, ATaskMayChooseShardDimensionsExceptWithLora) {
  task_.shard_dimension = [](const Parameter&) { return -1; };
  const std::vector<StateTensor> state = NewTrainer(3, 3)->State();
  const auto weight = std::ranges::find(state, "weights/linear.weight", &StateTensor::name);
  EXPECT_EQ(weight->local.dimension, 1);
  const auto refused = Trainer::Create(NewTestMesh(), task_, {.lora = lora::Options{.rank = 1}});
  EXPECT_THAT(std::string(refused.status().message()), ::testing::HasSubstr("shard_dimension"));
}

TEST_F(Training, AStopOnOneRankSavesBeforeTheEvaluationAndCutsItShortAfterItsGrace) {
  for (const double grace : {0.0, 1000.0}) {
    const Scratch scratch;
    CheckpointStore store(*TestWorld(), scratch / "checkpoints", /*keep=*/1);
    std::vector<StepMetrics> reported;
    LoopOptions options{
        .report =
            [&](const StepMetrics& metrics) {
              return reported.push_back(metrics), absl::OkStatus();
            },
        .wants_to_stop = [] { return TestWorld()->rank() == TestWorld()->size() - 1; },
        .evaluation_grace_seconds = grace,
        .store = &store,
        .prepare_save =
            [](const RunProgress& progress, TrainingState&) {
              EXPECT_TRUE(progress.unevaluated);
              return absl::OkStatus();
            }};
    const auto trainer = NewTrainer(4, 1);
    options.start = RunLoop(*trainer, options).value();
    EXPECT_EQ(options.start.steps_done, 1);
    EXPECT_EQ(options.start.unevaluated.has_value(), grace == 0);
    EXPECT_EQ(reported.at(0).evaluation.contains("loss"), grace > 0);
    EXPECT_TRUE(std::filesystem::exists(store.PathOf(1)));
    if (grace > 0) continue;

    options.evaluation_grace_seconds = 1000;
    EXPECT_FALSE(RunLoop(*trainer, options).value().unevaluated);
    EXPECT_EQ(reported.at(1).loss, reported[0].loss);
    EXPECT_TRUE(reported[1].evaluation.contains("loss"));
  }
}

class CancelledIndices : public Indices {
  absl::Status Read(int64_t /*index*/, std::span<void* const> /*outputs*/) const override {
    return absl::CancelledError("the download was cancelled");
  }
};

TEST_F(Training, ADataSourceThatIsCancelledIsAFailureAndNoStop) {
  task_.eval_data = std::make_shared<CancelledIndices>();
  const auto end = RunLoop(*NewTrainer(4, 1), {.report = [](auto&) { return absl::OkStatus(); }});
  EXPECT_THAT(std::string(end.status().message()), ::testing::HasSubstr("download was cancelled"));
}

TEST(BaseChecksums, TellOneInitRuleFromAnother) {
  const auto record = [](const Init& init) {
    const Linear layer({}, {.inputs = 2, .outputs = 2, .bias = false, .init = init});
    layer.weight().set_frozen(true);
    return BaseChecksums(layer).Record();
  };
  EXPECT_TRUE(CheckSameBase(record(Init::Normal(1)), record(Init::Normal(1))).ok());
  EXPECT_THAT(
      std::string(CheckSameBase(record(Init::Normal(1)), record(Init::Normal(3))).message()),
      ::testing::HasSubstr("weight from Normal(3)"));
}

}  // namespace
}  // namespace tessera::testing
