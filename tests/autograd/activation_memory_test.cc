// Selective recomputation, the early end of a replay, and activation offloading.
#include "gmock/gmock.h"
#include "tessera/autograd/fused.h"
#include "tessera/autograd/layers/norm.h"
#include "tessera/autograd/lora.h"
#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/attention.h"
#include "tessera/autograd/ops/dropout.h"
#include "tessera/autograd/ops/matmul.h"
#include "tessera/autograd/ops/reduce.h"
#include "tessera/autograd/ops/unary.h"
#include "tessera/autograd/ops/view.h"
#include "tessera/autograd/random_scope.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/support/test_device.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing::activation_memory {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;

constexpr int64_t kTokens = 32;
constexpr int64_t kWidth = 16;
constexpr int64_t kHidden = 48;
constexpr int64_t kBlocks = 6;
constexpr double kMlpGemmFlops = 2.0 * kTokens * kWidth * kHidden;

enum class Style : uint8_t { kFused, kLayers, kMatmuls };

class Block : public Layer<Variable(Variable)> {
 public:
  Block(const Place& place, Style style) : Layer(place), style_(style) {}

 private:
  Variable Forward(const Variable& x) override {
    const Variable y = x + ops::Dropout(output_(Attend(qkv_(norm_(x)))), 0.1F);
    const Variable normalized = mlp_norm_(y);
    if (style_ == Style::kFused) return fused::Mlp(normalized, {&gate_, &up_, &down_}, y);
    const Variable gate = gate_(normalized);
    return y + down_(ops::SwiGlu(gate, up_(normalized)));
  }

  Variable Attend(const Variable& qkv) const {
    if (style_ != Style::kMatmuls) return ops::CausalAttention(qkv, {.head_dim = 8});
    const std::vector<Variable> parts = ops::Split(qkv, {kWidth, kWidth, kWidth}, -1);
    return ops::Matmul(ops::Softmax(ops::Matmul(parts[0], ops::Transpose(parts[1], 1, 2))),
                       parts[2]);
  }

  Style style_;
  RmsNorm norm_{Child("norm"), kWidth};
  Linear qkv_{Child("qkv"), {kWidth, 3 * kWidth}};
  Linear output_{Child("output"), {kWidth, kWidth}};
  LayerNorm mlp_norm_{Child("mlp_norm"), kWidth};
  Linear gate_{Child("gate"), {kWidth, kHidden}};
  Linear up_{Child("up"), {kWidth, kHidden}};
  Linear down_{Child("down"), {kHidden, kWidth}};
};

class Stack : public Model {
 public:
  explicit Stack(Style style) {
    for (int i = 0; i < kBlocks; ++i) blocks_.Add(style);
  }
  std::vector<Module*> blocks() override { return blocks_.children(); }

 private:
  Loss Forward(const Batch& batch) override {
    Variable x = Variable::Leaf(batch["x"]);
    for (Block& block : blocks_) x = block(x);
    return {ops::Sum(x * x)};
  }

  ModuleList<Block> blocks_{Child("blocks")};
};

class Call : public Layer<Variable(Variable)> {
 public:
  using Body = std::function<Variable(const Variable&)>;
  explicit Call(Body body) : body_(std::move(body)) {}

 private:
  Variable Forward(const Variable& x) override { return body_(x); }
  Body body_;
};

using Choice = std::function<void(Module&)>;
void Keeps(Module& /*module*/) {}
void Recomputes(Module& module) { module.set_recompute(true); }
void Selects(Module& module) { module.set_selective_recompute(true); }
void Offloads(Module& module) { module.set_offload_activations(true); }

struct Step {
  std::vector<float> bits;  // The loss and all gradients.
  int64_t kept_bytes = 0;   // By forward.
  double flops = 0;
};

class ActivationMemory : public DeviceTest {
 protected:
  Step Train(Style style, const std::vector<Choice>& setups, bool adapts = false) {
    Stack model(style);
    if (adapts) {
      EXPECT_TRUE(lora::Attach(model, {.rank = 2, .dropout = 0.2F}).ok());
    }
    for (Module* block : model.blocks()) {
      for (const auto& setup : setups) setup(*block);
    }
    std::vector<Variable> leaves;
    for (const Parameter& parameter : model.Parameters()) {
      const Variable values = RandomTensor(device(), parameter.shape(), leaves.size());
      internal::Bind(parameter, leaves.emplace_back(Variable::Leaf((values * 0.3).tensor())));
    }
    const Batch batch{{{"x", RandomTensor(device(), {1, kTokens, kWidth}, 99)}}};
    const int64_t before = device().memory().live_bytes;
    device().work() = {};
    const RandomScope random({});
    const Loss loss = model(batch);
    Step step{.kept_bytes = device().memory().live_bytes - before};
    loss.Backward();
    step.flops = device().work().flops;
    step.bits = ToFloats(loss.sum.tensor());
    for (const Variable& leaf : leaves) {
      if (leaf.gradient())
        std::ranges::copy(ToFloats(leaf.gradient()), std::back_inserter(step.bits));
    }
    return step;
  }

  Variable Leaf(uint64_t seed) { return Variable::Leaf(RandomTensor(device(), {8, 8}, seed)); }
  std::vector<float> GradientThrough(Call& module) {
    const Variable x = Leaf(1);
    Loss{ops::Sum(module(x))}.Backward();
    return ToFloats(x.gradient());
  }
};

TEST_F(ActivationMemory, EveryPolicyKeepsLessAndChangesNoBit) {
  for (const Style style : {Style::kFused, Style::kLayers, Style::kMatmuls}) {
    for (const bool adapts : {false, true}) {
      SCOPED_TRACE(absl::StrCat("style ", static_cast<int>(style), adapts ? " with LoRA" : ""));
      const Step plain = Train(style, {}, adapts);
      int64_t kept_before = INT64_MAX;
      for (const auto policy : {Keeps, Selects, Recomputes}) {
        const Step resident = Train(style, {policy}, adapts);
        const Step offloaded = Train(style, {policy, Offloads}, adapts);
        EXPECT_EQ(resident.bits, plain.bits);
        EXPECT_EQ(offloaded.bits, plain.bits);
        EXPECT_LT(resident.kept_bytes, std::exchange(kept_before, resident.kept_bytes));
        EXPECT_LT(offloaded.kept_bytes, resident.kept_bytes);
        EXPECT_EQ(offloaded.flops, resident.flops);
      }
    }
  }
}

TEST_F(ActivationMemory, ASelectiveReplayRepeatsHalfOfTheGemmsBeforeActivationFunctions) {
  for (const Style style : {Style::kFused, Style::kLayers}) {
    EXPECT_EQ(Train(style, {Selects}).flops, Train(style, {}).flops + kBlocks * kMlpGemmFlops);
  }
}

TEST_F(ActivationMemory, AReplaySparesTheLastGemm) {
  const double projections = 2.0 * kTokens * kWidth * 4 * kWidth + 2 * kMlpGemmFlops;
  const double attention = [&] {
    const Variable qkv = RandomTensor(device(), {1, kTokens, 3 * kWidth}, 0);
    device().work() = {};
    ops::CausalAttention(qkv, {.head_dim = 8});
    return device().work().flops;
  }();
  for (const Style style : {Style::kFused, Style::kLayers}) {
    EXPECT_EQ(Train(style, {Recomputes}).flops,
              Train(style, {}).flops + kBlocks * (projections + attention));
  }
}

TEST_F(ActivationMemory, AKeptResultThatIsOverwrittenIsRecomputed) {
  const Variable weight = Leaf(2);
  Call block([&](const Variable& x) {
    const Variable y = ops::Linear(x, weight);
    ops::Assign(y.tensor(), y * 2);
    return ops::Sin(y);
  });
  const std::vector<float> expected = GradientThrough(block);
  Selects(block);
  EXPECT_EQ(GradientThrough(block), expected);
}

TEST_F(ActivationMemory, HooksEndNormallyWhenAReplayStopsInsideTheirModule) {
  const Variable weight = Leaf(2);
  std::string log;
  Call inner([&](const Variable& x) {
    Variable y = ops::Linear(x, weight);
    log += "y";
    return y;
  });
  Call outer([&](const Variable& x) { return inner(ops::Sin(x)); });
  Recomputes(outer);
  bool hook_throws = false;
  const HookHandle hooks = inner.AddHooks({.pre_forward = [&] { log += "("; },
                                           .post_forward =
                                               [&](const ForwardEnd& end) {
                                                 log += end.failed ? "!" : ")";
                                                 TESSERA_CHECK(end.failed || !hook_throws, "hook");
                                               }});
  GradientThrough(outer);
  EXPECT_EQ(log, "(y)()");

  const Loss loss{ops::Sum(outer(Leaf(1)))};
  hook_throws = true;
  EXPECT_THAT(ErrorOf([&] { loss.Backward(); }), HasSubstr("hook"));
}

TEST_F(ActivationMemory, AReplayDoesNotStopBeforeAModuleWithHooks) {
  const Variable weight = Leaf(2);
  Call last([](const Variable& x) { return x + 1; });
  Call block([&](const Variable& x) { return last(ops::Linear(x, weight)); });
  Recomputes(block);
  int calls = 0;
  const HookHandle hooks = last.AddHooks({.pre_forward = [&] { ++calls; }});
  GradientThrough(block);
  EXPECT_EQ(calls, 2);
}

TEST_F(ActivationMemory, AModelMayCatchTheEndOfAReplay) {
  const Variable weight = Leaf(2);
  const std::vector<Call::Body> handlers = {
      [](const Variable& x) { return x; }, [](const Variable& x) { return ops::Exp(x); },
      [](const Variable&) -> Variable { Throw("the model's own error"); }};
  for (const Call::Body& handler : handlers) {
    int caught = 0;
    Call block([&](const Variable& x) {
      try {
        return ops::Linear(ops::Sin(x), weight);
      } catch (const std::exception& error) {
        ADD_FAILURE() << error.what();
        throw;
      } catch (...) {
        ++caught;
        return handler(x);
      }
    });
    const std::vector<float> expected = GradientThrough(block);
    Recomputes(block);
    EXPECT_EQ(GradientThrough(block), expected);
    EXPECT_EQ(caught, 1);
  }
}

TEST_F(ActivationMemory, PoliciesNest) {
  const Variable weight = Leaf(2);
  Call inner(
      [&](const Variable& x) { return ops::Linear(ops::Gelu(ops::Linear(x, weight)), weight); });
  Call outer([&](const Variable& x) {
    return inner(ops::Tanh(ops::Linear(inner(ops::Sin(ops::Linear(x, weight))), weight)));
  });
  const std::vector<float> expected = GradientThrough(outer);
  const auto choose = [](Module& module, int bits) {
    module.set_recompute(bits % 3 == 1);
    if (bits % 3 == 2) Selects(module);
    module.set_offload_activations(bits >= 3);
  };
  for (int i = 0; i < 36; ++i) {
    choose(inner, i % 6);
    choose(outer, i / 6);
    EXPECT_EQ(GradientThrough(outer), expected) << i;
  }
}

TEST_F(ActivationMemory, OnlyWhatBackwardAloneHoldsIsOffloadedAndOnlyOnce) {
  const Variable weight = Leaf(2);
  Variable escaped;
  Call block([&](const Variable& x) {
    Variable y = escaped = x * weight;
    for (int i = 0; i < 10; ++i) y = y * ops::Reshape(y, y.shape());
    return y * weight;
  });
  Offloads(block);
  const Variable x = Leaf(1);
  device().work() = {};
  const Loss loss{ops::Sum(block(x))};
  // Nine factors. The tenth has escaped, and the last result was still in use when it was saved.
  const int64_t bytes = x.tensor().bytes();
  EXPECT_EQ(device().work().copied_bytes, 9 * bytes);
  for (const Variable& held : {x, weight, escaped})
    EXPECT_TRUE(held.tensor().storage()->allocated());
  loss.Backward();
  // The last two never left the device.
  EXPECT_EQ(device().work().copied_bytes, (9 + 7) * bytes);
}

class CopyLog : public Observer {
 public:
  void OnQueued(const Stream& stream, const char* /*name*/) override {
    if (stream.name() == "copy") log += "c";
  }
  std::string log;
};

TEST_F(ActivationMemory, BackwardPrefetchesTwoTensorsAhead) {
  const auto copies = std::make_shared<CopyLog>();
  Call chain([&](Variable x) {
    for (int i = 0; i < 8; ++i) {
      x = Record("Step", (x.Detach() + 1).tensor(), {&x}, [&, x = Saved(x)](Gradients& g) {
        x.Get();
        copies->log += "U";
        g.Give(0, g.Take());
      });
    }
    return x;
  });
  Offloads(chain);
  const Loss loss{ops::Sum(chain(Leaf(1)))};
  device().observers().push_back(copies);
  loss.Backward();
  // Four are on the host. They are the fourth to the seventh that backward uses.
  EXPECT_EQ(copies->log, "UcUcUcUcUUUU");
}

TEST_F(ActivationMemory, OffloadedGraphsMayOverlapOrBeDroppedAndTheirBuffersAreReused) {
  Call chain([](Variable x) {
    for (int i = 0; i < 8; ++i) x = ops::Sin(x);
    return x;
  });
  const std::vector<float> expected = GradientThrough(chain);
  Offloads(chain);
  std::vector<int64_t> pinned;
  for (int round = 0; round < 3; ++round) {
    const Variable x = Leaf(1);
    const Loss first{ops::Sum(chain(x))};
    const Loss dropped{ops::Sum(chain(Leaf(2)))};
    Loss{ops::Sum(chain(Leaf(3)))}.SkipBackward();
    first.Backward();
    EXPECT_EQ(ToFloats(x.gradient()), expected);
    pinned.push_back(device().host().memory().live_bytes);
  }
  EXPECT_GT(pinned[0], 0);
  EXPECT_THAT(pinned, Each(pinned[0]));
}

TEST_F(ActivationMemory, PinnedBuffersDoNotPileUpAsShapesGrow) {
  Call chain([](Variable x) {
    for (int i = 0; i < 4; ++i) x = ops::Sin(x);
    return x;
  });
  Offloads(chain);
  for (int64_t rows = 1; rows <= 8; ++rows) {
    Loss{ops::Sum(chain(Variable::Leaf(RandomTensor(device(), {rows, 256}, 1))))}.Backward();
    EXPECT_EQ(device().host().memory().live_bytes, 2 * rows * 256 * 4);
  }
}

}  // namespace
}  // namespace tessera::testing::activation_memory
