#include "tessera/tensor/kernels/optimizer.h"

#include <cmath>

#include "gmock/gmock.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/tensor/kernels/bench.h"

namespace tessera::testing {
namespace {

using OptimizerKernelTest = KernelTest;

using kernels::UpdateItem;

constexpr double kGradientScale = 0.375;
constexpr kernels::AdamWConstants kAdamW{.beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-3};
constexpr float kMomentum = 0.75F;

enum class Rule : uint8_t { kAdamW, kMomentum, kPlainSgd };
constexpr std::array kRules = {Rule::kAdamW, Rule::kMomentum, Rule::kPlainSgd};

template <typename Words>
Tensor PutWords(Bench& bench, const Words& words) {
  Tensor tensor = bench.Blank({Words::kWords}, kInt64);
  UploadBytes(&words, tensor);
  return tensor;
}

void LaunchUpdate(Bench& bench, Rule rule, const Values& numbers, std::vector<UpdateItem> items) {
  const Tensor decision = PutWords(bench, StepDecision{.gradient_scale = kGradientScale});
  const Tensor update_numbers = bench.Put(IntegerArray(numbers, kInt64));
  if (rule == Rule::kAdamW) {
    Launch(kernels::AdamWUpdate{decision, update_numbers, std::move(items), kAdamW});
  } else {
    Launch(kernels::SgdUpdate{decision, update_numbers, std::move(items),
                              rule == Rule::kMomentum ? kMomentum : 0});
  }
}

// One parameter's weights and optimizer state, on the host or on a bench.
template <typename Holder>
struct ShardState {
  Holder master, gradient, first, second, copy;
};

ShardState<Array> RandomShard(int64_t size, uint64_t seed) {
  ShardState<Array> shard{RandomArray({size}, kFloat32, 5 * seed),
                          RandomArray({size}, kFloat32, 5 * seed + 1),
                          RandomArray({size}, kFloat32, 5 * seed + 2, 0.1),
                          RandomArray({size}, kFloat32, 5 * seed + 3, 0.01),
                          RandomArray({size}, kBFloat16, 5 * seed + 4)};
  for (double& value : shard.second.values) value = std::abs(value);
  return shard;
}

ShardState<Tensor> PutShard(Bench& bench, const ShardState<Array>& s, Rule rule, bool copies) {
  return {bench.Put(s.master), bench.Put(s.gradient), bench.PutIf(rule != Rule::kPlainSgd, s.first),
          bench.PutIf(rule == Rule::kAdamW, s.second), bench.PutIf(copies, s.copy)};
}

// PyTorch's update number `n`.
ShardState<Array> PlainUpdate(ShardState<Array> s, Rule rule, double n, double rate, double decay) {
  for (int64_t i = 0; n > 0 && i < s.master.shape.elements(); ++i) {
    const double gradient = s.gradient[i] * kGradientScale;
    double& master = s.master.values[i];
    double& first = s.first.values[i];
    double& second = s.second.values[i];
    if (rule == Rule::kAdamW) {
      first = std::lerp(gradient, first, kAdamW.beta1);
      second = std::lerp(gradient * gradient, second, kAdamW.beta2);
      master -= rate * decay * master +
                rate * first / (1 - std::pow(kAdamW.beta1, n)) /
                    (std::sqrt(second / (1 - std::pow(kAdamW.beta2, n))) + kAdamW.epsilon);
    } else {
      first = (rule == Rule::kMomentum ? kMomentum * first : 0) + gradient + decay * master;
      master -= rate * first;
    }
    s.copy.values[i] = master;
  }
  return s;
}

// Items have their own settings, and their update numbers in reverse order, every fourth being 0.
std::function<void(Bench&)> UpdateTrial(Rule rule, const std::vector<int64_t>& sizes) {
  const int64_t count = std::ssize(sizes);
  const Values numbers = Tabulate(count, [&](int64_t i) { return (count - i) % 4 * (i + 1); });
  const auto rate = [](int64_t i) { return 0.25F / static_cast<float>(1 + i % 3); };
  const auto decay = [](int64_t i) { return i % 2 == 0 ? 0.125F : 0.0F; };
  std::vector<ShardState<Array>> before;
  std::vector<ShardState<Array>> after;
  for (int64_t i = 0; i < count; ++i) {
    before.push_back(RandomShard(sizes[i], i));
    after.push_back(PlainUpdate(before[i], rule, numbers[count - 1 - i], rate(i), decay(i)));
  }
  return [=](Bench& bench) {
    std::vector<ShardState<Tensor>> shards;
    std::vector<UpdateItem> items;
    for (int64_t i = 0; i < count; ++i) {
      const auto& s = shards.emplace_back(PutShard(bench, before[i], rule, i % 3 != 2));
      items.push_back(
          {s.master, s.gradient, s.first, s.second, s.copy, count - 1 - i, rate(i), decay(i)});
    }
    LaunchUpdate(bench, rule, numbers, std::move(items));
    for (int64_t i = 0; i < count; ++i) {
      SCOPED_TRACE(absl::StrCat("item ", i));
      const auto expect = [&](const char* name, const Tensor& tensor, const Array& array,
                              double scale) {
        if (tensor) bench.Expect(name, tensor, array.values, {kFewOperations.share, scale});
      };
      expect("master", shards[i].master, after[i].master, 1);
      expect("first_moment", shards[i].first, after[i].first, 0.1);
      expect("second_moment", shards[i].second, after[i].second, 0);
      expect("copy", shards[i].copy, after[i].copy, 1);
    }
  };
}

TEST_F(OptimizerKernelTest, UpdatesAsPyTorchDoes) {
  for (const Rule rule : kRules) {
    SCOPED_TRACE(static_cast<int>(rule));
    Verify(UpdateTrial(rule, {}));
    Verify(UpdateTrial(rule, {67}));
    Verify(UpdateTrial(rule, {1, 0, 8192, 500, 40003, 7}));
  }
}

TEST_F(OptimizerKernelTest, UpdatesMoreShardsThanOneLaunchCarries) {
  std::vector<int64_t> sizes(130);
  for (int64_t i = 0; i < 130; ++i) sizes[i] = i * 7 % 23;
  Verify(UpdateTrial(Rule::kAdamW, sizes));
}

TEST_F(OptimizerKernelTest, GivesAnElementTheSameBitsWhereverShardsAreCut) {
  const ShardState<Array> start = RandomShard(20000, 1);
  for (const Rule rule : kRules) {
    const auto update = [&](Bench& bench, const std::vector<int64_t>& cuts) {
      ShardState<Tensor> s = PutShard(bench, start, rule, /*copies=*/true);
      std::vector<UpdateItem> items;
      for (size_t i = 1; i < cuts.size(); ++i) {
        const auto part = [&](const Tensor& whole) {
          return whole ? whole.Narrow(cuts[i - 1], cuts[i] - cuts[i - 1]) : whole;
        };
        items.push_back({part(s.master), part(s.gradient), part(s.first), part(s.second),
                         part(s.copy), 0, 0.3F, 0.1F});
      }
      LaunchUpdate(bench, rule, {3}, std::move(items));
      return s;
    };
    Verify([&](Bench& bench) {
      const ShardState<Tensor> whole = update(bench, {0, 20000});
      const ShardState<Tensor> cut = update(bench, {0, 1, 4, 23, 1000, 1015, 9999, 20000});
      for (const auto member : {&ShardState<Tensor>::master, &ShardState<Tensor>::first,
                                &ShardState<Tensor>::second, &ShardState<Tensor>::copy}) {
        EXPECT_TRUE(!(whole.*member) || ValuesOf(whole.*member) == ValuesOf(cut.*member));
      }
    });
  }
}

struct DecisionCase {
  float loss, weight, squares;
  double clip;
  StepDecision expected;
};

TEST_F(OptimizerKernelTest, DecidesScaleAndSkippingOnTheDevice) {
  const Values uses = Tabulate(300, [](int64_t i) { return i % 3; });
  const Values counts = Tabulate(300, [](int64_t i) { return i; });
  for (const DecisionCase& c : {
           DecisionCase{6, 4, 100, 0, {1.5, 4, 2.5, 0.25, 1}},
           DecisionCase{6, 4, 100, 3, {1.5, 4, 2.5, 0.25, 1}},
           DecisionCase{6, 4, 100, 1, {1.5, 4, 2.5, 0.25 / (2.5 + 1e-6), 1}},
           DecisionCase{0, 0, 0, 1, {0, 0, 0, 0, 0}},
           DecisionCase{6, 4, INFINITY, 1, {1.5, 4, NAN, 0.25, 0}},
           DecisionCase{NAN, 4, 100, 0, {NAN, 4, 2.5, 0.25, 0}},
       }) {
    kernels::StepTotals totals{};
    totals.loss.Add(c.loss);
    totals.weight.Add(c.weight);
    totals.squares.Add(c.squares);
    const auto updates = [&](int64_t i) { return c.expected.applies != 0 && uses[i] != 0; };
    Verify([&](Bench& bench) {
      const Tensor update_counts = bench.Put(IntegerArray(counts, kInt64));
      const Tensor numbers = bench.Blank({300}, kInt64);
      const Tensor words = bench.Blank({StepDecision::kWords}, kInt64);
      Launch(kernels::DecideStep{PutWords(bench, totals), bench.Put(IntegerArray(uses, kInt64)),
                                 update_counts, numbers, words, c.clip});
      bench.Expect("update_counts", update_counts,
                   Tabulate(300, [&](int64_t i) { return updates(i) ? i + 1 : i; }), kExact);
      bench.Expect("update_numbers", numbers,
                   Tabulate(300, [&](int64_t i) { return updates(i) ? i + 1 : 0; }), kExact);
      StepDecision decision{};
      DownloadBytes(words, &decision);
      for (const auto field : {&StepDecision::loss, &StepDecision::weight,
                               &StepDecision::gradient_norm, &StepDecision::gradient_scale}) {
        EXPECT_THAT(decision.*field, ::testing::NanSensitiveDoubleEq(c.expected.*field));
      }
      EXPECT_EQ(decision.applies, c.expected.applies);
    });
  }
}

}  // namespace
}  // namespace tessera::testing
