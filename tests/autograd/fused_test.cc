// Each fused op is compared with the plain ops that it stands for.
#include "tessera/autograd/fused.h"

#include "gmock/gmock.h"
#include "tessera/autograd/lora.h"
#include "tessera/autograd/loss.h"
#include "tessera/autograd/ops/activation.h"
#include "tessera/autograd/ops/attention.h"
#include "tessera/autograd/ops/reduce.h"
#include "tessera/autograd/ops/rope.h"
#include "tessera/autograd/ops/unary.h"
#include "tessera/autograd/ops/view.h"
#include "tessera/autograd/random_scope.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/support/test_device.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr int kSumsOfTheLoss = 2;  // Launches of SumRows.

class LaunchCounts : public Observer {
 public:
  void OnQueued(const Stream& /*stream*/, const char* name) override { ++by_name[name]; }

  std::map<std::string, int> by_name;
};

class DoublingLinear : public Linear {
 public:
  using Linear::Linear;

 private:
  Variable Forward(const Variable& x) override { return 2 * ops::Linear(x, weight(), bias()); }
};

class Fused : public DeviceTest {
 protected:
  using Function = std::function<Variable(const Variable&)>;

  // The result and all gradients, of a model that is given the same weights each time. No two
  // weights are adjacent in memory.
  std::vector<float> Run(const Function& function, bool input_needs_gradient) {
    int seed = 0;
    std::vector<Variable> leaves = {Variable::Leaf(RandomTensor(device(), {2, 5, 6}, seed))};
    for (const Parameter& parameter : model_.Parameters()) {
      leaves.push_back(Variable::Leaf(RandomTensor(device(), parameter.shape(), ++seed)));
      internal::Bind(parameter, leaves.back());
    }
    const auto counts = std::make_shared<LaunchCounts>();
    device().observers().push_back(counts);
    const Variable y = function(input_needs_gradient ? leaves[0] : leaves[0].Detach());
    std::vector<float> values = ToFloats(y.tensor());
    Loss{ops::Sum(y * RandomTensor(device(), y.shape(), 99))}.Backward();
    device().observers().pop_back();
    launches_ = counts->by_name;
    for (const Variable& leaf : leaves) {
      if (leaf.gradient()) std::ranges::copy(ToFloats(leaf.gradient()), std::back_inserter(values));
    }
    for (const Parameter& parameter : model_.Parameters()) internal::Bind(parameter, {});
    return values;
  }

  void ExpectSame(const Function& fused, const Function& plain, bool input_needs_gradient = true) {
    const std::vector<float> expected = Run(plain, input_needs_gradient);
    EXPECT_THAT(Run(fused, input_needs_gradient),
                ::testing::Pointwise(::testing::FloatNear(1e-4F), expected));
  }
  void ExpectProjection(const std::vector<Linear*>& layers) {
    ExpectSame([&](const Variable& x) { return fused::Project(x, layers); },
               [&](const Variable& x) {
                 std::vector<Variable> parts(layers.size());
                 std::ranges::transform(layers, parts.begin(),
                                        [&](Linear* layer) { return (*layer)(x); });
                 return ops::Cat(parts, -1);
               });
  }
  void ExpectMlp(bool gated, bool input_needs_gradient = true) {
    ExpectSame(
        [&](const Variable& x) {
          return fused::Mlp(x, {gated ? &gate_ : nullptr, &up_, &down_}, x);
        },
        [&](const Variable& x) {
          return x + down_(gated ? ops::SwiGlu(gate_(x), up_(x)) : ops::Gelu(up_(x)));
        },
        input_needs_gradient);
  }

  Module model_;
  Linear gate_{model_.Child("gate"), {6, 4}};
  Linear up_{model_.Child("up"), {6, 4}};
  Linear down_{model_.Child("down"), {4, 6}};
  Linear other_{model_.Child("other"), {6, 2}};
  std::map<std::string, int> launches_;  // Of the last run.
};

TEST_F(Fused, SeveralLayersAreOneGemmInEachDirection) {
  ExpectProjection({&gate_, &up_, &other_});
  EXPECT_EQ(launches_["Gemm"], 3);
  EXPECT_EQ(launches_["SumRows"], kSumsOfTheLoss + 1);
}

class FusedLora : public Fused {
 protected:
  void Adapt(Linear& layer, const lora::Options& options) {
    auto adapter = std::make_unique<lora::Adapter>(layer, options);
    adapters_.push_back(adapter.get());
    layer.set_adapter(std::move(adapter));
  }

  // A hook makes an adapter run as plain ops.
  void ExpectAsPlainOps(const Function& function, bool input_needs_gradient = true) {
    const auto run = [&](const Variable& x) {
      const RandomScope random({.seed = 1});
      return function(x) * 0.25;
    };
    ExpectSame(
        run,
        [&](const Variable& x) {
          std::vector<HookHandle> hooks(adapters_.size());
          std::ranges::transform(adapters_, hooks.begin(),
                                 [](Module* each) { return each->AddHooks({}); });
          return run(x);
        },
        input_needs_gradient);
  }

  Function projection_ = [this](const Variable& x) {
    return fused::Project(x, {&gate_, &up_, &other_});
  };
  Function mlp_ = [this](const Variable& x) { return fused::Mlp(x, {&gate_, &up_, &down_}, x); };
  std::vector<Module*> adapters_;
};

TEST_F(FusedLora, AdaptersOfJoinedLayersShareTheGemmsOfA) {
  for (const Parameter& parameter : model_.Parameters()) parameter.set_frozen(true);
  Adapt(gate_, {.rank = 2});
  Adapt(other_, {.rank = 3});
  ExpectAsPlainOps(projection_);
  // Two for the frozen weights, three for both A, and three for each B.
  EXPECT_EQ(launches_["Gemm"], 2 + 3 + 2 * 3);
  ExpectAsPlainOps(projection_, /*input_needs_gradient=*/false);
}

TEST_F(FusedLora, AdaptersMayDifferInScaleAndDropout) {
  Adapt(gate_, {.rank = 2, .alpha = 0.5, .dropout = 0.3F});
  Adapt(up_, {.rank = 1, .alpha = 0.25});
  Adapt(other_, {.rank = 2, .alpha = 1});
  Adapt(down_, {.rank = 2, .alpha = 0.5, .dropout = 0.5F});
  ExpectAsPlainOps(projection_);
  ExpectAsPlainOps(mlp_);
  EXPECT_EQ(launches_["ActivationBackward"], 1);
  ExpectAsPlainOps([&](const Variable& x) { return other_(x); });
}

TEST_F(FusedLora, AnAdapterGetsItsGradientBehindFrozenLayers) {
  for (const Parameter& parameter : model_.Parameters()) parameter.set_frozen(true);
  Adapt(down_, {.rank = 2});
  ExpectAsPlainOps(mlp_, /*input_needs_gradient=*/false);
  Adapt(up_, {.rank = 2, .alpha = 0.5});
  adapters_.back()->own_parameters().front().set_frozen(true);
  ExpectAsPlainOps(mlp_, /*input_needs_gradient=*/false);
}

TEST_F(Fused, LayersMayHaveOtherUsesToo) {
  ExpectSame(
      [&](const Variable& x) {
        return fused::Project(x, {&gate_, &other_}, x) * ops::Sum(other_(x));
      },
      [&](const Variable& x) {
        return (ops::Cat({gate_(x), other_(x)}, -1) + x) * ops::Sum(other_(x));
      });
  ExpectProjection({&gate_, &gate_});
}

TEST_F(Fused, LayersThatDifferAreCalledOneByOne) {
  Linear without_bias(model_.Child("a"), {.inputs = 6, .outputs = 3, .bias = false});
  Linear transposed(model_.Child("b"),
                    {.inputs = 6, .outputs = 3, .layout = ops::WeightLayout::kInputsByOutputs});
  DoublingLinear derived(model_.Child("c"), {6, 3});
  other_.weight().set_frozen(true);
  for (Linear* layer : std::vector<Linear*>{&without_bias, &transposed, &derived, &other_}) {
    SCOPED_TRACE(layer->path());
    ExpectProjection({&gate_, layer});
    ExpectProjection({layer, &gate_});
    ExpectProjection({layer});
  }
}

TEST_F(Fused, AdaptersAndHooksStillTakeEffect) {
  gate_.set_adapter(std::make_unique<Linear>(gate_.Child("adapter"), LinearOptions{6, 4}));
  ExpectProjection({&gate_, &up_});
  ExpectMlp(/*gated=*/true);
  int calls = 0;
  const HookHandle hooks = down_.AddHooks({.pre_forward = [&] { ++calls; }});
  ExpectMlp(/*gated=*/false);
  EXPECT_EQ(calls, 2);
}

TEST_F(Fused, AnMlpMakesOnePassOverItsActivationsInEachDirection) {
  for (const bool gated : {false, true}) {
    ExpectMlp(gated);
    EXPECT_EQ(launches_["Gemm"], 6);
    EXPECT_EQ(launches_["ActivationForward"], 1);
    EXPECT_EQ(launches_["ActivationBackward"], 1);
    EXPECT_EQ(launches_["SumRows"], kSumsOfTheLoss + 1);
  }
}

TEST_F(Fused, AnMlpTakesAnyNonlinearityAndAJoinedGate) {
  Linear both(model_.Child("both"), {6, 8});
  const std::map<ops::Nonlinearity, Function> functions = {
      {ops::Nonlinearity::kSilu, ops::Silu},
      {ops::Nonlinearity::kGelu, ops::Gelu},
      {ops::Nonlinearity::kExactGelu, ops::ExactGelu}};
  // A hook makes Mlp call its layers one by one.
  for (const bool hooked : {false, true}) {
    const HookHandle hook = hooked ? down_.AddHooks({.pre_forward = [] {}}) : HookHandle();
    for (const auto& entry : functions) {
      SCOPED_TRACE(
          absl::StrCat("nonlinearity ", static_cast<int>(entry.first), ", hooked ", hooked));
      const Function& f = entry.second;
      const auto expect = [&](fused::MlpLayers layers, const Function& active) {
        layers.down = &down_;
        layers.nonlinearity = entry.first;
        ExpectSame([&](const Variable& x) { return fused::Mlp(x, layers, x); },
                   [&](const Variable& x) { return x + down_(active(x)); });
        EXPECT_EQ(launches_["ActivationForward"], hooked ? 2 : 1);
      };
      expect({.up = &up_}, [&](const Variable& x) { return f(up_(x)); });
      expect({.gate = &gate_, .up = &up_}, [&](const Variable& x) { return f(gate_(x)) * up_(x); });
      expect({.up = &both, .joined_gate = true}, [&](const Variable& x) {
        return f(ops::Narrow(both(x), -1, 0, 4)) * ops::Narrow(both(x), -1, 4, 4);
      });
    }
  }
}

TEST_F(Fused, AnyPartOfAnMlpMayBeFrozen) {
  for (int frozen = 1; frozen < 31; ++frozen) {
    SCOPED_TRACE(frozen);
    for (const Linear* layer : {&gate_, &up_}) {
      layer->weight().set_frozen((frozen & 1) != 0);
      layer->bias().set_frozen((frozen & 2) != 0);
    }
    down_.weight().set_frozen((frozen & 4) != 0);
    down_.bias().set_frozen((frozen & 8) != 0);
    ExpectMlp(/*gated=*/true, /*input_needs_gradient=*/(frozen & 16) == 0);
  }
}

TEST_F(Fused, SelfAttentionRotatesInPlaceOnlyWhatNobodyElseHolds) {
  const Tensor rope = ops::RopeTable(device(), std::vector{0.7F}, 9);
  const fused::SelfAttentionOptions options{.heads = 2, .key_value_heads = 1, .rope = rope};
  Linear key(model_.Child("key"), {6, 2});
  const Function plain = [&](const Variable& x) {
    return ops::CausalAttention(ops::Rope(gate_(x), rope), ops::Rope(key(x), rope), other_(x), {2});
  };
  const auto project = [&](const Variable& x) {
    return fused::Project(x, {&gate_, &key, &other_});
  };
  ExpectSame([&](const Variable& x) { return fused::SelfAttention(project(x), options); }, plain);
  EXPECT_EQ(launches_["CopyColumns"], 0);
  ExpectSame(
      [&](const Variable& x) {
        const Variable qkv = project(x);
        const std::vector<float> before = ToFloats(qkv.tensor());
        Variable y = fused::SelfAttention(qkv, options);
        EXPECT_EQ(ToFloats(qkv.tensor()), before);
        return y;
      },
      plain);
}

TEST_F(Fused, SelfAttentionRotatesPartOfEachHeadInPlaceIfAsked) {
  const Tensor rope = ops::RopeTable(device(), std::vector{0.7F}, 9, /*scale=*/1.25F);
  Linear qkv(model_.Child("qkv"), {6, 20});
  fused::SelfAttentionOptions options{
      .heads = 2, .key_value_heads = 1, .rope = rope, .partial_rope = true};
  const Function plain = [&](const Variable& x) {
    const std::vector<Variable> parts = ops::Split(qkv(x), {2, 3, 2, 3, 2, 3, 5}, -1);
    const auto head = [&](int i) {
      return ops::Cat({ops::Rope(parts[i], rope), parts[i + 1]}, -1);
    };
    return ops::CausalAttention(ops::Cat({head(0), head(2)}, -1), head(4), parts[6], {5});
  };
  ExpectSame([&](const Variable& x) { return fused::SelfAttention(qkv(x), options); }, plain);
  EXPECT_EQ(launches_["CopyColumns"], 0);
  ExpectSame(
      [&](const Variable& x) {
        const Variable held = qkv(x);
        return fused::SelfAttention(held, options);
      },
      plain);
  options.partial_rope = false;
  EXPECT_THAT(
      ErrorOf([&] { fused::SelfAttention(RandomTensor(device(), {1, 3, 20}, 1), options); }),
      HasSubstr("heads of 5"));
}

TEST_F(Fused, MisuseIsNamed) {
  const auto error_of = [&](const Function& function) {
    std::string error;
    Run([&](const Variable& x) { return error = ErrorOf([&] { function(x); }), x; }, true);
    return error;
  };
  EXPECT_THAT(error_of([&](auto& x) { return fused::Project(x, {&down_}); }),
              AllOf(HasSubstr("[2, 5, 6]"), HasSubstr("[6, 4]"), HasSubstr("down")));
  EXPECT_THAT(error_of([&](auto& x) { return fused::Project(x, {&up_}, x); }),
              HasSubstr("residual"));
  EXPECT_THAT(error_of([&](auto& x) { return fused::Mlp(x, {.up = &up_}); }), HasSubstr("`down`"));
  EXPECT_THAT(error_of([&](auto& x) { return fused::Mlp(x, {&other_, &up_, &down_}); }),
              HasSubstr("SwiGlu"));
  EXPECT_THAT(error_of([&](auto& x) { return fused::Mlp(x, {&gate_, &up_, &down_, {}, true}); }),
              HasSubstr("not both"));
  EXPECT_THAT(error_of([&](auto& x) { return fused::Mlp(x, {nullptr, &up_, &down_, {}, true}); }),
              HasSubstr("needs 8 outputs"));
  EXPECT_THAT(error_of([](auto& x) { return fused::SelfAttention(x, {.heads = 4}); }),
              HasSubstr("4 query heads"));
}

// An all-true mask takes the path that materializes the scores.
TEST_F(Fused, UnmaskedDotProductAttentionRunsOnTheAttentionKernel) {
  const Variable mask = Tensor::Full(device(), {}, kUInt8, 1);
  for (const bool causal : {false, true}) {
    for (const int64_t queries : {2, 5}) {
      const auto attend = [&](const Variable& x, const Variable& with_mask) {
        const Variable query = ops::Narrow(ops::Reshape(x, {2, 3, 5, 2}), 2, 0, queries);
        return ops::ScaledDotProductAttention(
            query, ops::Unsqueeze(other_(x), 1),
            ops::Narrow(ops::Reshape(gate_(x), {4, 5, 2}), 0, 0, 3),
            {.mask = with_mask, .causal = causal});
      };
      ExpectSame([&](auto& x) { return attend(x, {}); }, [&](auto& x) { return attend(x, mask); });
      EXPECT_EQ(launches_["AttentionBackward"], 1);
    }
  }
}

}  // namespace
}  // namespace tessera::testing
