// A model with the op of squared_relu.cu and the optimizer of lion.cu. It also has state of its
// own, which joins the checkpoints: a buffer, and a moving average of the weights.
//
//   mpirun -n 3 custom train --steps 100
#include <cmath>

#include "tessera/tessera.h"

using namespace tessera;

Variable SquaredRelu(const Variable& input);
std::unique_ptr<Optimizer> NewLion(Model& model, const AdamWOptions& options);

// Points in the plane, and whether they lie within the unit circle.
class Points : public DataSource {
 public:
  int64_t size() const override { return 1000; }
  std::vector<Field> fields() const override { return {{"point", {2}}, {"inside", {}, kInt32}}; }
  absl::Status Read(int64_t i, std::span<void* const> outputs) const override {
    auto* point = static_cast<float*>(outputs[0]);
    point[0] = static_cast<float>(1.2 * std::sin(1.7 * i));
    point[1] = static_cast<float>(1.2 * std::sin(2.9 * i));
    *static_cast<int32_t*>(outputs[1]) = std::hypot(point[0], point[1]) < 1 ? 1 : 0;
    return absl::OkStatus();
  }
};

class Classifier : public Model {
 public:
  std::vector<Module*> blocks() override { return {&hidden_}; }

 private:
  Loss Forward(const Batch& batch) override {
    if (training()) ops::Assign(passes_, passes_ + 1);
    const Variable logits = output_(SquaredRelu(hidden_(batch["point"])));
    Loss loss = ops::CrossEntropy(logits, batch["inside"]);
    loss.metrics["accuracy"] = ops::Sum(ops::Eq(ops::Argmax(logits, -1), batch["inside"])).tensor();
    return loss;
  }

  Linear hidden_{Child("hidden"), {2, 32}};
  Linear output_{Child("output"), {32, 2}};
  Parameter passes_ = AddBuffer("passes", {}, Init::Constant(0));
};

// Each rank averages the rows that it holds.
class MovingAverage : public Companion {
 public:
  explicit MovingAverage(Sharding& sharding) : sharding_(sharding), averages_(sharding.State()) {
    for (StateTensor& average : averages_) {
      average.name = "average/" + average.name;
      average.local.rows = ops::Mul(average.local.rows, 1).tensor();  // A copy.
    }
  }

  void AfterStep() override {
    const std::vector<StateTensor> weights = sharding_.State();
    for (size_t i = 0; i < weights.size(); ++i) {
      const Tensor& average = averages_[i].local.rows;
      ops::Assign(average, 0.9 * Variable(average) + 0.1 * Variable(weights[i].local.rows));
    }
  }
  std::vector<StateTensor> State() override { return averages_; }

 private:
  Sharding& sharding_;
  std::vector<StateTensor> averages_;
};

int main(int argc, char** argv) {
  return Main(argc, argv, {.open = [](Purpose) -> absl::StatusOr<Task> {
                const auto cpu = Device::Cpu();
                TESSERA_RETURN_IF_ERROR(
                    CheckGradients([](const auto& in) { return SquaredRelu(in[0]); },
                                   {FromFloats(*cpu, std::vector{-1.0F, 0.5F, 2.0F}, {3})}));
                return Task{.model = [](auto&) { return std::make_unique<Classifier>(); },
                            .data = std::make_shared<Points>(),
                            .eval_data = std::make_shared<Points>(),
                            .lr = 1e-2,
                            .optimizer = NewLion,
                            .companion =
                                [](Model&, Sharding& sharding) {
                                  return std::make_unique<MovingAverage>(sharding);
                                }};
              }});
}
