// `train` on a program's own task, whose state no checkpoint could hold.
#include "gmock/gmock.h"
#include "tessera/runtime/cli/commands.h"
#include "tessera/tessera.h"
#include "tessera/tests/runtime/scratch.h"
#include "tessera/tests/support/job.h"

namespace tessera::testing {
namespace {

class Ones : public DataSource {
 public:
  int64_t size() const override { return 4; }
  std::vector<Field> fields() const override { return {{"x", {1}}}; }
  absl::Status Read(int64_t /*index*/, std::span<void* const> outputs) const override {
    *static_cast<float*>(outputs[0]) = 1;
    return absl::OkStatus();
  }
};

class Line : public Model {
 public:
  std::vector<Module*> blocks() override { return {}; }

 private:
  Loss Forward(const Batch& batch) override { return {.sum = ops::Sum(linear_(batch["x"]))}; }

  Linear linear_{Child("linear"), {1, 1}};
};

// Claims the names of the weights for its own state.
class Namesake : public Companion {
 public:
  explicit Namesake(Sharding& sharding) : sharding_(sharding) {}
  void AfterStep() override {}
  std::vector<StateTensor> State() override { return sharding_.State(); }

 private:
  Sharding& sharding_;
};

std::string RefusalOf(Task task) {
  task.model = [](auto&) { return std::make_unique<Line>(); };
  task.data = std::make_shared<Ones>();
  const Scratch scratch;
  const Application application{.open = [&](Purpose) { return task; }};
  const auto status = TrainCommand(
      {TestWorld(), application, "train", {"--device", "cpu", "--out", scratch / "run"}});
  EXPECT_FALSE(std::filesystem::exists(scratch / "run/metrics.jsonl"));
  return std::string(status.status().message());
}

TEST(TrainCommand, RefusesStateThatCouldNotBeSavedBeforeItsFirstStep) {
  using ::testing::HasSubstr;
  EXPECT_EQ(RefusalOf({.companion =
                           [](Model&, Sharding& sharding) {
                             return std::make_unique<Namesake>(sharding);
                           }}),
            "the run could not be saved: two tensors are named weights/linear.weight");
  EXPECT_THAT(RefusalOf({.files = {{"../up", ""}}}), HasSubstr("a file named ../up"));
  EXPECT_THAT(RefusalOf({.files = {{"caf\xe9", ""}}}), HasSubstr("a file named caf"));
  EXPECT_THAT(RefusalOf({.files = {{"a", ""}, {"a.b", ""}, {"a/b", ""}}}),
              HasSubstr("a file and a folder"));
}

}  // namespace
}  // namespace tessera::testing
