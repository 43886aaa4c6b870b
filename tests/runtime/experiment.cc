#include "tessera/tests/runtime/experiment.h"

#include <cmath>
#include <cstring>

#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/random_scope.h"
#include "tessera/runtime/checkpoint/region.h"
#include "tessera/runtime/data/sample_order.h"
#include "tessera/runtime/optim/adamw.h"
#include "tessera/runtime/optim/sgd.h"
#include "tessera/runtime/parallel.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

constexpr double kRate = 0.05;
constexpr double kDecay = 0.1;
// Large, or AdamW would blow the rounding errors of a gradient near zero up to a whole step.
constexpr double kEpsilon = 1e-2;

struct Models {
  explicit Models(const Experiment& experiment) {
    for (int i = 0; i < experiment.models; ++i) {
      Toy& toy = toys.emplace_back(experiment.model, Place{.name = absl::StrCat("toy", i)});
      experiment.prepare(toy);
      for (const Parameter& parameter : toy.Parameters()) parameters.push_back(parameter);
    }
  }

  std::vector<Loss> Forward(const Experiment& experiment, Device& device, int64_t step, Pass pass,
                            Sharding* sharding) {
    const RandomScope random({.step = step, .first_sample = pass.first});
    const Batch batch =
        ToyBatch(device, step * experiment.batch + pass.first, std::max<int64_t>(pass.count, 1),
                 experiment.model.vocabulary, experiment.length);
    return experiment.forward({toys, batch, step, pass.first / experiment.micro_batch, sharding});
  }

  std::deque<Toy> toys;
  std::vector<Parameter> parameters;
};

bool TakesMatrixRule(const Experiment& experiment, const Parameter& parameter) {
  return experiment.matrix_rule != nullptr && parameter.shape().rank() == 2 &&
         parameter.name().find(".blocks.") != std::string::npos;
}

std::unique_ptr<Optimizer> NewOptimizer(const Experiment& experiment, std::vector<Parameter> all) {
  std::vector<ParameterSet> sets;
  if (experiment.two_parameter_sets) {
    sets.push_back({.parameters = {all.front()}, .lr_scale = 0.5, .weight_decay = 3 * kDecay});
    all.erase(all.begin());
  }
  ParameterSet matrices{.rule = experiment.matrix_rule};
  ParameterSet others;
  for (const Parameter& each : all) {
    (TakesMatrixRule(experiment, each) ? matrices : others).parameters.push_back(each);
  }
  sets.insert(sets.end(), {matrices, others});
  if (experiment.sgd_momentum) {
    return std::make_unique<Sgd>(
        sets, SgdOptions{kRate, *experiment.sgd_momentum, kDecay, experiment.clip});
  }
  return std::make_unique<AdamW>(
      sets,
      AdamWOptions{.lr = kRate, .eps = kEpsilon, .weight_decay = kDecay, .clip = experiment.clip});
}

// A parameter of the unsharded run.
struct Plain {
  Parameter parameter;
  std::vector<float> values;
  double rate = kRate;
  double decay = parameter.shape().rank() >= 2 ? kDecay : 0;
  std::vector<double> first = std::vector<double>(values.size());
  std::vector<double> second = first;
  int updates = 0;
  Variable leaf;
  std::vector<Variable> state;

  std::vector<float> Gradient() const {
    return leaf.gradient() ? ToFloats(leaf.gradient()) : std::vector<float>();
  }

  // On the whole matrix, in this process.
  void Update(double scale, const optim::MatrixRule& rule) {
    if (!leaf.gradient()) return;
    Device& device = leaf.device();
    const Shape& shape = parameter.shape();
    for (const Shape& each : updates == 0 ? rule.StateShapes(shape) : std::vector<Shape>()) {
      state.emplace_back(Tensor::Full(device, each, kFloat32, 0));
    }
    optim::Matrix matrix{parameter.name(), ops::Mul(leaf.gradient(), scale),
                         FromFloats(device, values, shape), state,
                         Tensor::Full(device, {}, kInt64, static_cast<float>(++updates))};
    const std::vector<float> direction = ToFloats(rule.Direction(matrix).tensor());
    state = matrix.state;
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = static_cast<float>(values[i] - rate * (direction[i] + decay * values[i]));
    }
  }

  void Update(double scale, std::optional<double> momentum) {
    const std::vector<float> gradients = Gradient();
    if (!gradients.empty()) ++updates;
    for (size_t i = 0; i < gradients.size(); ++i) {
      const double gradient = gradients[i] * scale;
      double change = decay * values[i];
      if (momentum) {
        change = first[i] = *momentum * first[i] + gradient + change;
      } else {
        first[i] = 0.9 * first[i] + 0.1 * gradient;
        second[i] = 0.95 * second[i] + 0.05 * gradient * gradient;
        change += first[i] / (1 - std::pow(0.9, updates)) /
                  (std::sqrt(second[i] / (1 - std::pow(0.95, updates))) + kEpsilon);
      }
      values[i] = static_cast<float>(values[i] - rate * change);
    }
  }
};

}  // namespace

void ShardByBlocks(Sharding& sharding, Toy& model) {
  for (Module* block : model.blocks()) sharding.FullyShard(*block);
  sharding.FullyShard(model);
}

Outcome RunSharded(const Experiment& experiment, const std::shared_ptr<Mesh>& mesh) {
  World& world = mesh->world();
  Models models(experiment);
  Sharding sharding(mesh, experiment.sharding);
  for (Toy& toy : models.toys) {
    if (!experiment.plan.empty()) {
      EXPECT_EQ(parallel::Apply(toy, mesh, experiment.plan), absl::OkStatus());
    }
    experiment.activations.ApplyTo(toy.blocks());
    experiment.shard(sharding, toy);
  }
  const auto optimizer = NewOptimizer(experiment, models.parameters);
  const std::vector<Pass> passes =
      PlanPasses(experiment.batch, experiment.micro_batch, mesh->data_rank(), mesh->data_ranks());

  std::vector<StepResult> results;
  for (int64_t step = 0; step < experiment.steps; ++step) {
    for (const Pass& pass : passes) {
      sharding.SetGradientSync(&pass == &passes.back() ? GradientSync::kFull
                                                       : experiment.accumulation);
      for (const Loss& loss : models.Forward(experiment, mesh->device(), step, pass, &sharding)) {
        pass.count > 0 ? loss.Backward() : loss.SkipBackward();
      }
    }
    results.push_back(optimizer->Step());
  }
  Outcome outcome{.weights = CollectWeights(world, sharding, models.parameters)};
  for (const StepResult& result : results) {
    outcome.losses.push_back(static_cast<float>(result.Wait().loss));
    outcome.norms.push_back(static_cast<float>(result.Wait().gradient_norm));
  }
  return outcome;
}

Outcome RunUnsharded(const Experiment& experiment) {
  const std::shared_ptr<Device> device = Device::Cpu();
  Models models(experiment);
  std::vector<Plain> plains;
  for (const Parameter& parameter : models.parameters) {
    const Tensor values = Tensor::Empty(*device, parameter.shape(), kFloat32);
    EXPECT_TRUE(parameter.init().Fill(values, 0, experiment.sharding.seed, parameter.name()).ok());
    plains.push_back({parameter, ToFloats(values)});
  }
  if (experiment.two_parameter_sets) {
    plains.front().rate /= 2;
    plains.front().decay = 3 * kDecay;
  }

  Outcome outcome;
  for (int64_t step = 0; step < experiment.steps; ++step) {
    for (Plain& plain : plains) {
      plain.leaf = Variable::Leaf(FromFloats(*device, plain.values, plain.parameter.shape(),
                                             experiment.sharding.compute_dtype));
      internal::Bind(plain.parameter, plain.leaf);
    }
    double sum = 0;
    double weight = 0;
    for (const Pass& pass : PlanPasses(experiment.batch, experiment.micro_batch, 0, 1)) {
      for (const Loss& loss : models.Forward(experiment, *device, step, pass, nullptr)) {
        sum += ToFloats(loss.sum.tensor())[0];
        weight += loss.weight ? ToFloats(loss.weight)[0] : 1;
        loss.Backward();
      }
    }
    double squares = 0;
    for (const Plain& plain : plains) {
      for (const double gradient : plain.Gradient()) squares += gradient * gradient;
    }
    const double norm = std::sqrt(squares) / weight;
    const double scale = std::min(1.0, experiment.clip / (norm + 1e-6)) / weight;
    for (Plain& plain : plains) {
      if (TakesMatrixRule(experiment, plain.parameter)) {
        plain.Update(scale, *experiment.matrix_rule);
      } else {
        plain.Update(scale, experiment.sgd_momentum);
      }
    }
    outcome.losses.push_back(static_cast<float>(sum / weight));
    outcome.norms.push_back(static_cast<float>(norm));
  }
  for (const Plain& plain : plains) outcome.weights[plain.parameter.name()] = plain.values;
  return outcome;
}

Weights CollectWeights(World& world, Sharding& sharding, const std::vector<Parameter>& parameters) {
  std::vector<float> own;  // NaN where this rank holds nothing.
  for (const Parameter& parameter : parameters) {
    const LocalRows local = sharding.Master(parameter);
    const size_t start = own.size();
    own.resize(start + parameter.shape().elements(), NAN);
    auto [dimension, rows, columns] = TensorRegion::Of({"", parameter.shape(), local}).value();
    const int64_t width = columns.empty() ? local.rows.shape()[1] : parameter.shape()[1];
    if (columns.empty()) columns = {{0, width}};
    const std::vector<float> values = ToFloats(local.rows);
    const float* next = values.data();
    for (const parallel::Range& range : rows) {
      for (int64_t row = range.first; row < range.end(); ++row) {
        for (const auto [first, count] : columns) {
          std::copy_n(std::exchange(next, next + count), count, &own[start + row * width + first]);
        }
      }
    }
  }
  std::vector<float> all(own.size(), NAN);
  const std::string bytes(reinterpret_cast<const char*>(own.data()), own.size() * sizeof(float));
  for (const std::string& theirs : world.AllGather("the weights", bytes)) {
    std::memcpy(own.data(), theirs.data(), theirs.size());
    for (size_t i = 0; i < all.size(); ++i) {
      if (std::isnan(all[i])) all[i] = own[i];
      if (!std::isnan(own[i]) && own[i] != all[i]) ADD_FAILURE() << "replicas differ at " << i;
    }
  }
  Weights weights;
  auto next = all.begin();
  for (const Parameter& parameter : parameters) {
    const Shape& shape = parameter.shape();
    const int dimension = sharding.Master(parameter).dimension;
    int64_t inner = 1;
    for (int i = dimension + 1; i < shape.rank(); ++i) inner *= shape[i];
    const int64_t length = shape.rank() == 0 ? 1 : shape[dimension];
    for (int64_t i = 0; i < shape.elements(); ++i) {
      const int64_t row = i / inner % length;
      const int64_t column = i / inner / length * inner + i % inner;
      weights[parameter.name()].push_back(next[row * (shape.elements() / length) + column]);
    }
    next += parameter.shape().elements();
  }
  return weights;
}

::testing::AssertionResult Agree(const Outcome& actual, const Outcome& expected, double tolerance) {
  if (!std::isfinite(expected.norms.back())) return ::testing::AssertionFailure() << "it diverged";
  if (auto same = AllClose(actual.losses, expected.losses, tolerance); !same) {
    return same << " in the losses";
  }
  if (auto same = AllClose(actual.norms, expected.norms, tolerance); !same) {
    return same << " in the norms";
  }
  for (const auto& [name, values] : expected.weights) {
    auto same = AllClose(actual.weights.at(name), values, tolerance);
    if (!same) return same << " in " << name;
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult Matches(const Experiment& experiment, const TestMeshOptions& mesh,
                                   double tolerance) {
  return Agree(RunSharded(experiment, NewTestMesh(mesh)), RunUnsharded(experiment), tolerance);
}

std::vector<Mode> AllModes() {
  std::vector<Mode> modes = {
      {"stage 3"},
      {"stage 2", {.zero_stage = 2}},
      {"stage 1", {.zero_stage = 1}},
      {"stage 0", {.zero_stage = 0}},
      {"offloaded optimizer", {.offload = Offload::kOptimizer}},
      {"offloaded optimizer in stage 1", {.zero_stage = 1, .offload = Offload::kOptimizer}},
      {"all offloaded", {.offload = Offload::kAll}},
      {"reproducible", {.reproducible = true}}};
  if (TestWorld()->size() % 2 == 0) {
    modes.push_back({"two replicas", {}, 2});
    modes.push_back({"two replicas in stage 1", {.zero_stage = 1}, 2});
    modes.push_back({"two replicas, all offloaded", {.offload = Offload::kAll}, 2});
  }
  return modes;
}

::testing::AssertionResult MatchesInAllModes(Experiment experiment) {
  const Outcome expected = RunUnsharded(experiment);
  for (const Mode& mode : AllModes()) {
    experiment.sharding = mode.sharding;
    const auto mesh = NewTestMesh({.mesh = {.replicas = mode.replicas}});
    if (auto same = Agree(RunSharded(experiment, mesh), expected, 1e-5); !same) {
      return same << " (" << mode.name << ")";
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace tessera::testing
