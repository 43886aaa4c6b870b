// The mixture-of-experts layers are compared with plain ops that run every expert on every token.
#include "absl/cleanup/cleanup.h"
#include "gmock/gmock.h"
#include "tessera/autograd/gradient_check.h"
#include "tessera/autograd/lora.h"
#include "tessera/autograd/moe/balancing_loss.h"
#include "tessera/autograd/moe/sparse_mlp.h"
#include "tessera/autograd/ops/compare.h"
#include "tessera/autograd/ops/indexing.h"
#include "tessera/autograd/ops/reduce.h"
#include "tessera/autograd/ops/view.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/support/test_device.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

using ::testing::HasSubstr;

constexpr int64_t kMoeExperts = 5;
constexpr int64_t kMoeWidth = 7;
constexpr int64_t kMoeSamples = 2;
constexpr int64_t kMoeTokens = 9;

moe::ExpertsOptions ExpertsOfWidth(int64_t width, int64_t hidden) {
  return {.count = kMoeExperts, .width = width, .hidden = hidden};
}

Variable PlainExperts(const moe::Experts& experts, const Variable& x, const Tensor& choices,
                      const Variable& weights) {
  Variable sum = Tensor::Full(x.device(), x.shape(), kFloat32, 0);
  for (int64_t e = 0; e < experts.options().count; ++e) {
    const auto project = [&](const Variable& input, const Parameter& stack) {
      const int64_t rows = stack.shape()[0] / experts.options().count;
      return ops::Linear(input, ops::Narrow(stack, 0, e * rows, rows));
    };
    const bool is_silu = experts.options().nonlinearity == ops::Nonlinearity::kSilu;
    const Variable active =
        (is_silu ? ops::SwiGlu : ops::GeGlu)(project(x, experts.gate()), project(x, experts.up()));
    const Variable weight = ops::Sum(ops::Where(ops::Eq(choices, e), weights, 0), -1, true);
    sum = sum + weight * project(active, experts.down());
  }
  return sum;
}

class GroupedGemms : public Observer {
 public:
  void OnQueued(const Stream& /*stream*/, const char* name) override {
    count += std::string_view(name).starts_with("Grouped") ? 1 : 0;
  }

  int count = 0;
};

class MoeTest : public DeviceTest {
 protected:
  using Function = std::function<Variable(const Variable& x, const Variable& weights)>;
  using Values = std::vector<std::vector<float>>;

  struct Inputs {
    int64_t width = kMoeWidth;
    DType dtype = kFloat32;
    bool train_x = true;
    bool train_weights = true;
  };

  Tensor Choices(const std::vector<int32_t>& values) {
    return FromIntegers(device(), values, {kMoeSamples, kMoeTokens, 2});
  }
  // Some are -1, and a token may take an expert twice.
  Tensor RandomChoices() {
    std::vector<int32_t> values = RandomIntegers(kMoeSamples * kMoeTokens * 2, kMoeExperts + 1, 3);
    for (int32_t& value : values) --value;
    return Choices(values);
  }

  // The result and each gradient, of a module that is given the same weights each time.
  Values Run(const Module& module, const Function& function, const Inputs& in) {
    int seed = 0;
    std::vector<Variable> leaves = {
        Variable::Leaf(RandomTensor(device(), {kMoeSamples, kMoeTokens, in.width}, 50, in.dtype)),
        Variable::Leaf(RandomTensor(device(), {kMoeSamples, kMoeTokens, 2}, 51))};
    for (const Parameter& parameter : module.Parameters()) {
      leaves.push_back(Variable::Leaf(RandomTensor(device(), parameter.shape(), ++seed, in.dtype)));
      internal::Bind(parameter, leaves.back());
    }
    const auto gemms = std::make_shared<GroupedGemms>();
    device().observers().push_back(gemms);
    const absl::Cleanup unbind = [&] {
      device().observers().pop_back();
      for (const Parameter& parameter : module.Parameters()) internal::Bind(parameter, {});
    };
    const Variable y = function(in.train_x ? leaves[0] : leaves[0].Detach(),
                                in.train_weights ? leaves[1] : leaves[1].Detach());
    Values values = {ToFloats(y.tensor())};
    Loss{ops::Sum(y * RandomTensor(device(), y.shape(), 99))}.Backward();
    grouped_gemms_ = gemms->count;
    for (const Variable& leaf : leaves) {
      values.push_back(leaf.gradient() ? ToFloats(leaf.gradient()) : std::vector<float>());
    }
    return values;
  }

  void ExpectSame(const Module& module, const Function& actual, const Function& plain,
                  const Inputs& in) {
    const Values expected = Run(module, plain, in);
    const Values values = Run(module, actual, in);
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(AllClose(values[i], expected[i], in.dtype == kFloat32 ? 1e-5 : 3e-2)) << i;
    }
  }

  void ExpectPlain(moe::Experts& experts, const Tensor& choices, const Inputs& in) {
    ExpectSame(
        experts, [&](auto& x, auto& weights) { return experts(x, choices, weights, x); },
        [&](auto& x, auto& weights) { return x + PlainExperts(experts, x, choices, weights); }, in);
  }

  moe::Experts experts_{{}, ExpertsOfWidth(kMoeWidth, 11)};
  int grouped_gemms_ = 0;  // Of the last run.
};

TEST_F(MoeTest, ExpertsMatchPlainOpsAtAnyWidthInBothDTypes) {
  for (const DType dtype : {kFloat32, kBFloat16}) {
    for (const auto& [width, hidden] : {std::pair{7, 11}, {1, 1}, {16, 24}}) {
      moe::Experts experts({}, ExpertsOfWidth(width, hidden));
      ExpectPlain(experts, RandomChoices(), {.width = width, .dtype = dtype});
    }
  }
}

TEST_F(MoeTest, AChoiceOutOfRangeMakesItsTokenNan) {
  std::vector<int32_t> values(kMoeSamples * kMoeTokens * 2, 1);
  values[3] = kMoeExperts;
  values[4] = -2;
  values[6] = -1;
  const std::vector<float> y =
      Run(experts_, [&](auto& x, auto& weights) { return experts_(x, Choices(values), weights); },
          {})
          .front();
  for (int64_t i = 0; i < std::ssize(y); ++i) {
    EXPECT_EQ(std::isnan(y[i]), i / kMoeWidth == 1 || i / kMoeWidth == 2) << i;
  }
}

TEST_F(MoeTest, AllTokensMayTakeOneExpertOrNone) {
  for (const int32_t choice : {0, 2, 4, -1}) {
    ExpectPlain(experts_, Choices(std::vector(kMoeSamples * kMoeTokens * 2, choice)), {});
  }
}

TEST_F(MoeTest, ExpertsTakeNoTokensAtAll) {
  const Function none = [&](const Variable& x, const Variable& weights) {
    const Tensor choices = Tensor::Empty(device(), {0, kMoeTokens, 2}, kInt32);
    return experts_(ops::Narrow(x, 0, 0, 0), choices, ops::Narrow(weights, 0, 0, 0), {});
  };
  EXPECT_THAT(Run(experts_, none, {}).back(), ::testing::Each(0));
}

TEST_F(MoeTest, GradientsMatchFiniteDifferences) {
  moe::Experts experts({}, {.count = 3, .width = 3, .hidden = 2});
  const Tensor choices = FromIntegers(device(), std::vector{2, 0, -1, 2, 0, 2}, {3, 2});
  const std::vector<Parameter> stacks = experts.Parameters();
  std::vector<Tensor> inputs = {RandomTensor(device(), {3, 3}, 1),
                                RandomTensor(device(), {3, 2}, 2),
                                RandomTensor(device(), {3, 3}, 3)};
  for (const Parameter& each : stacks) {
    inputs.push_back(RandomTensor(device(), each.shape(), inputs.size() + 1));
  }
  const auto function = [&](const std::vector<Variable>& in) {
    for (size_t i = 0; i < stacks.size(); ++i) {
      stacks[i].set_frozen(!in[3 + i].requires_gradient());
      internal::Bind(stacks[i], in[3 + i]);
    }
    return experts(in[0], choices, in[1], in[2]);
  };
  EXPECT_EQ(CheckGradients(function, inputs), absl::OkStatus());
}

TEST_F(MoeTest, WhatIsFrozenCostsNoGemm) {
  constexpr int kForward = 3;
  // One bit each for x, the routing weights, gate, up and down.
  for (int trained = 1; trained < 32; ++trained) {
    const auto has = [&](int bits) { return (trained & bits) != 0 ? 1 : 0; };
    experts_.gate().set_frozen(has(4) == 0);
    experts_.up().set_frozen(has(8) == 0);
    experts_.down().set_frozen(has(16) == 0);
    ExpectPlain(experts_, RandomChoices(), {.train_x = has(1) == 1, .train_weights = has(2) == 1});
    EXPECT_EQ(grouped_gemms_, kForward + 2 * has(1) + has(4) + has(8) + has(16) + has(1 | 4 | 8));
  }
}

TEST_F(MoeTest, RecomputeAndOffloadChangeNoBit) {
  const Function function = [&, choices = RandomChoices()](auto& x, auto& weights) {
    return experts_(x, choices, weights, {});
  };
  const auto expect = [&](const Values& expected, const Inputs& in, int more_gemms) {
    EXPECT_EQ(Run(experts_, function, in), expected);
    EXPECT_EQ(grouped_gemms_, 9 + more_gemms);
  };
  for (const bool train_weights : {true, false}) {
    const Inputs in{.train_weights = train_weights};
    const Values expected = Run(experts_, function, in);
    // Only the gradient of the routing weights needs the last GEMM's result.
    experts_.set_recompute(true);
    expect(expected, in, train_weights ? 3 : 2);
    experts_.set_selective_recompute(true);
    expect(expected, in, 2);
    experts_.set_recompute(false);
    experts_.set_offload_activations(true);
    expect(expected, in, 0);
    experts_.set_offload_activations(false);
  }
}

TEST_F(MoeTest, ArgumentsThatDoNotFitAreNamed) {
  const auto error = [&](const Function& function) {
    return ErrorOf([&] { Run(experts_, function, {}); });
  };
  const Tensor choices = RandomChoices();
  EXPECT_THAT(error([&](auto& x, auto& w) { return experts_(x, w.tensor(), w, {}); }),
              HasSubstr("int32 choices"));
  EXPECT_THAT(error([&](auto& x, auto& /*w*/) { return experts_(x, choices, x, {}); }),
              HasSubstr("an fp32 weight for each choice"));
  EXPECT_THAT(error([&](auto& x, auto& w) { return experts_(x, choices, w, w); }),
              HasSubstr("the residual"));
  EXPECT_THAT(error([&](auto& /*x*/, auto& w) { return experts_(w, choices, w, {}); }),
              HasSubstr("cannot combine"));
  EXPECT_THAT(ErrorOf([] { moe::SparseMlp({}, {.experts = ExpertsOfWidth(4, 4), .top_k = 6}); }),
              HasSubstr("`top_k` from 1 to its 5 experts"));
}

TEST_F(MoeTest, TheLayerJoinsItsRouterExpertsAndSharedExperts) {
  for (const bool renormalize : {true, false}) {
    moe::ExpertsOptions options = ExpertsOfWidth(kMoeWidth, 6);
    options.nonlinearity = ops::Nonlinearity::kGelu;
    moe::SparseMlp layer({}, {options, /*top_k=*/3, renormalize, /*shared_hidden=*/5});
    const std::vector<Parameter> p = layer.children().back()->Parameters();
    const auto plain = [&](const Variable& x, const Variable& /*weights*/) {
      auto [weights, choices] = ops::TopK(ops::Softmax(ops::Linear(x, layer.router().weight())), 3);
      if (renormalize) weights = weights / ops::Sum(weights, -1, true);
      return ops::Linear(ops::GeGlu(ops::Linear(x, p[0]), ops::Linear(x, p[1])), p[2]) +
             PlainExperts(layer.experts(), x, choices.tensor(), weights);
    };
    ExpectSame(layer, [&](auto& x, auto& /*weights*/) { return layer(x); }, plain, {});
  }
}

// Two layers that differ in their numbers of experts and of choices.
class TwoSparseLayers : public Model {
 public:
  std::vector<Module*> blocks() override { return {&first, &second}; }

  moe::SparseMlp first{Child("first"), {.experts = ExpertsOfWidth(kMoeWidth, 3)}};
  moe::SparseMlp second{Child("second"), {{3, kMoeWidth, 4}, 1, false, /*shared_hidden=*/2}};

 private:
  Loss Forward(const Batch& /*batch*/) override { return {}; }
};

class BalancingTest : public MoeTest {
 protected:
  static constexpr double kCoefficient = 0.5;

  Loss Balanced(const Variable& x, const Tensor& targets) {
    moe::BalancingLoss balancing(targets);
    const Variable y = model_.second(model_.first(x));
    return balancing.AddTo({ops::Sum(y) * 0, Tensor::Full(device(), {}, kFloat32, 6)},
                           kCoefficient);
  }

  // Of the first `length` tokens of one sample. Also notes the load of its fullest expert.
  Variable PlainLoss(Variable x, int64_t sample, int64_t length) {
    x = ops::Reshape(ops::Narrow(ops::Narrow(x, 0, sample, 1), 1, 0, length), {length, -1});
    Variable sum = Tensor::Full(device(), {}, kFloat32, 0);
    fullest_ = 0;
    for (moe::SparseMlp* layer : {&model_.first, &model_.second}) {
      const int64_t experts = layer->options().experts.count;
      const int64_t k = layer->options().top_k;
      const Variable p = ops::Softmax(ops::Linear(x, layer->router().weight()));
      std::vector<float> shares(experts);
      for (const int64_t e : ToIntegers(ops::TopK(p, k).indices.tensor())) {
        shares[e] += 1.0F / static_cast<float>(length);
      }
      fullest_ = std::max<double>(fullest_, std::ranges::max(shares) * experts / k);
      sum = sum + experts * ops::Sum(ops::Mean(p, 0) * FromFloats(device(), shares, {experts}));
      x = (*layer)(x);
    }
    return sum / 2;
  }

  void ExpectBalanced(const Tensor& targets, std::array<int64_t, 2> lengths,
                      std::array<int, 2> weights) {
    double load = 0;
    std::map<std::string, float> metrics;
    const auto plain = [&](const Variable& x, const Variable& /*weights*/) {
      Variable sum = ops::Sum(model_.second(model_.first(x))) * 0;
      for (int i = 0; i < 2; ++i) {
        sum = sum + PlainLoss(x, i, lengths[i]) * weights[i];
        load += fullest_ * weights[i];
      }
      metrics["expected"] = ToFloats(sum.tensor())[0];
      return sum * kCoefficient;
    };
    const auto balanced = [&](const Variable& x, const Variable& /*weights*/) {
      const Loss loss = Balanced(x, targets);
      for (const auto& [name, value] : loss.metrics) metrics[name] = ToFloats(value)[0];
      return loss.sum;
    };
    ExpectSame(model_, balanced, plain, {});
    EXPECT_NEAR(metrics["router_loss"], metrics["expected"], 1e-4);
    EXPECT_NEAR(metrics["max_expert_load"], load, 1e-4);
  }

  TwoSparseLayers model_;
  double fullest_ = 0;
};

TEST_F(BalancingTest, ASequenceCountsOnceForEachTargetAndWithoutItsPadding) {
  const std::vector<int32_t> targets = {-1, -1, 4, 0, -1, 2, -1, -1, -1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
  const Tensor tensor = FromIntegers(device(), targets, {kMoeSamples, kMoeTokens});
  ExpectBalanced(tensor, {6, 9}, {3, 9});
  model_.first.set_recompute(true);
  model_.second.set_selective_recompute(true);
  ExpectBalanced(tensor, {6, 9}, {3, 9});
}

TEST_F(BalancingTest, ASequenceWithoutTargetsAddsNothing) {
  ExpectBalanced(Tensor::Full(device(), {kMoeSamples, kMoeTokens}, kInt32, -1), {9, 9}, {0, 0});
}

TEST_F(BalancingTest, WithoutTargetsTheSequencesShareTheWeightOfTheLoss) {
  ExpectBalanced({}, {9, 9}, {3, 3});
}

TEST(SparseLora, AdaptsSharedExpertsAndOnlyOnRequestTheRouter) {
  const auto adapted = [](std::vector<std::string> targets) {
    TwoSparseLayers model;
    const absl::Status status = lora::Attach(model, {.rank = 2, .targets = std::move(targets)});
    std::string paths(status.message());
    for (const lora::Adapter* adapter : lora::AdaptersOf(model)) paths += adapter->path() + " ";
    return paths;
  };
  EXPECT_EQ(adapted({}),
            "second.shared_experts.gate_proj second.shared_experts.up_proj "
            "second.shared_experts.down_proj ");
  EXPECT_EQ(adapted({"first.gate", "shared_experts.up_proj"}),
            "first.gate second.shared_experts.up_proj ");
  for (const char* target : {"experts", "up_proj", "second.experts.2.down_proj"}) {
    EXPECT_THAT(adapted({target}), HasSubstr(absl::StrCat(target, "\" names routed experts")));
  }
}

}  // namespace
}  // namespace tessera::testing
