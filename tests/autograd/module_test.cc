#include "tessera/autograd/module.h"

#include <set>

#include "absl/strings/str_join.h"
#include "gmock/gmock.h"
#include "tessera/autograd/layers/linear.h"
#include "tessera/autograd/loss.h"
#include "tessera/autograd/ops/activation.h"
#include "tessera/autograd/ops/dropout.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/reduce.h"
#include "tessera/autograd/random_scope.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/support/test_device.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

using ::testing::HasSubstr;

class Function : public Layer<Variable(Variable)> {
 public:
  using Body = std::function<Variable(const Variable&)>;
  Function(const Place& place, Body body) : Layer(place), body_(std::move(body)) {}

 private:
  Variable Forward(const Variable& x) override { return body_(x); }
  Body body_;
};

class Modules : public DeviceTest {
 protected:
  // Forward is written as name( ) and backward as name[ ].
  void Watch(Module& module) {
    const std::string name = module.path();
    handles_.push_back(module.AddHooks({
        .pre_forward = [=, this] { log_ += name + "("; },
        .post_forward = [this](const ForwardEnd& end) { log_ += end.failed ? "!)" : ")"; },
        .pre_backward = [=, this] { log_ += name + "["; },
        .post_backward = [this] { log_ += "]"; },
    }));
  }
  Variable Input() { return Variable::Leaf(RandomTensor(device(), {4, 64}, 1)); }

  std::string log_;
  std::vector<HookHandle> handles_;
};

TEST_F(Modules, DeclareNamesAndShapesAndAllocateNothing) {
  Module root({.name = "model"});
  ModuleList<Linear> layers(root.Child("layers"));
  layers.Add(LinearOptions{.inputs = 1 << 20, .outputs = 1 << 21});
  const std::vector<Parameter> parameters = root.Parameters();
  ASSERT_EQ(parameters.size(), 2);
  EXPECT_EQ(parameters[0].name(), "model.layers.0.weight");
  EXPECT_EQ(parameters[0].shape().elements(), int64_t{1} << 41);
  EXPECT_THAT(ErrorOf([&] { layers[0](Input()); }), HasSubstr("model.layers.0."));
}

TEST_F(Modules, BackwardHooksMirrorForwardHooks) {
  Function a({.name = "a"}, ops::Gelu);
  Function b({.name = "b"}, ops::Gelu);
  Function outer({.name = "o"}, [&](const Variable& x) { return a(b(a(x))); });
  for (Module* module : {&a, &b, &outer}) Watch(*module);
  Loss{ops::Sum(outer(Input()))}.Backward();
  EXPECT_EQ(log_, "o(a()b()a())o[a[]b[]a[]]");
}

TEST_F(Modules, BackwardHooksFireWhereNoGradientArrives) {
  Function unused({.name = "unused"}, ops::Gelu);
  Function frozen({.name = "frozen"}, [](const Variable& x) { return ops::Gelu(x.Detach()); });
  Function outer({}, [&](const Variable& x) {
    unused(x);
    return ops::Add(x, frozen(x));
  });
  Watch(unused);
  Watch(frozen);
  Loss{ops::Sum(outer(Input()))}.Backward();
  EXPECT_EQ(log_, "unused()frozen()frozen[]unused[]");
}

TEST_F(Modules, AHookEndsWithItsHandleEvenInAGraphThatWasBuiltBefore) {
  Function a({.name = "a"}, ops::Gelu);
  Watch(a);
  const Loss loss{ops::Sum(a(Input()))};
  handles_.clear();
  loss.Backward();
  EXPECT_EQ(log_, "a()");
  EXPECT_EQ(a.hook_count(), 0);
}

TEST_F(Modules, HooksAreToldOfAForwardThatThrows) {
  Function a({.name = "a"}, [](const Variable&) -> Variable { Throw("broken"); });
  Watch(a);
  EXPECT_THAT(ErrorOf([&] { a(Input()); }), HasSubstr("broken"));
  EXPECT_EQ(log_, "a(!)");
}

TEST_F(Modules, RecomputeKeepsLessAndGivesTheSameBitsUnderDropout) {
  Function block({.name = "block"}, [](const Variable& x) {
    return ops::Gelu(ops::Dropout(ops::Gelu(ops::Dropout(ops::Gelu(x), 0.5F)), 0.5F));
  });
  const auto run = [&](bool recompute) {
    block.set_recompute(recompute);
    const Variable x = Input();
    std::optional<RandomScope> random(std::in_place, RandomState{.seed = 3});
    const Loss loss{ops::Sum(block(block(x)))};
    random.reset();
    const int64_t kept = device().memory().live_bytes;
    loss.Backward();
    return std::pair(kept, ToFloats(x.gradient()));
  };
  const auto [kept, gradient] = run(false);
  const auto [kept_recomputed, gradient_recomputed] = run(true);
  EXPECT_EQ(gradient_recomputed, gradient);
  EXPECT_LT(2 * kept_recomputed, kept);
}

TEST_F(Modules, DropoutFollowsTheModeOfTheInnermostModuleAlsoWhenRecomputed) {
  const auto drop = [](const Variable& x) { return ops::Dropout(x, 0.5F); };
  Function inner({.name = "inner"}, drop);
  Function outer({.name = "outer"}, [&](const Variable& x) { return drop(inner(x)) * x; });
  outer.set_recompute(true);
  const auto gradients = [&](bool inner_trains, bool outer_trains) {
    inner.set_training(inner_trains);
    outer.set_training(outer_trains);
    const RandomScope random({});
    const Variable x = Variable::Leaf(Tensor::Full(device(), {1, 100}, kFloat32, 1));
    Loss{ops::Sum(outer(x))}.Backward();
    const std::vector<float> values = ToFloats(x.gradient());
    return std::set(values.begin(), values.end());
  };
  EXPECT_EQ(gradients(false, false), std::set({2.0F}));
  EXPECT_EQ(gradients(true, false), std::set({0.0F, 4.0F}));
  EXPECT_EQ(gradients(false, true), std::set({0.0F, 4.0F}));
  EXPECT_EQ(gradients(true, true), std::set({0.0F, 8.0F}));
}

TEST_F(Modules, AModuleThatRunsDifferentlyWhenRecomputedIsRefused) {
  int calls = 0;
  Function block({.name = "block"}, [&](const Variable& x) {
    return ++calls == 1 ? ops::Gelu(x) : ops::Gelu(ops::Gelu(x));
  });
  block.set_recompute(true);
  const Loss loss{ops::Sum(block(Input()))};
  EXPECT_THAT(ErrorOf([&] { loss.Backward(); }), HasSubstr("other ops than the first time"));
}

TEST_F(Modules, DropoutFollowsTheSampleAndNotItsPlaceInTheMicroBatch) {
  const auto mask = [&](int64_t step, int64_t first, int64_t samples) {
    const RandomScope random({.seed = 1, .step = step, .first_sample = first});
    return ToFloats(
        ops::Dropout(Tensor::Full(device(), {samples, 50}, kFloat32, 1), 0.5F).tensor());
  };
  const std::vector<float> whole = mask(0, 0, 3);
  EXPECT_EQ(mask(0, 2, 1), std::vector(whole.begin() + 100, whole.end()));
  EXPECT_NE(mask(1, 0, 3), whole);
}

}  // namespace
}  // namespace tessera::testing
