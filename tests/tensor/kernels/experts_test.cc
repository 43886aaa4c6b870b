#include "tessera/tensor/kernels/experts.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tessera/tests/support/values.h"
#include "tessera/tests/tensor/kernels/bench.h"

namespace tessera::testing {
namespace {

using SortByExpertTest = KernelTest;
TESSERA_IN_BOTH_DTYPES(ChoicesTest);

struct Routing {
  Routing(const Values& chosen, int64_t slots, int64_t experts)
      : choices{{std::ssize(chosen) / slots, slots}, kInt32, chosen},
        offsets(experts + 1),
        order(chosen.size()),
        rows{choices.shape, kInt32, Values(chosen.size(), -1)} {
    const auto expert_of = [&](double choice) {
      const auto expert = static_cast<int64_t>(chosen[static_cast<size_t>(choice)]);
      return expert >= 0 && expert < experts ? expert : experts;
    };
    for (size_t i = 0; i < chosen.size(); ++i) {
      if (chosen[i] != -1) rows.values[i] = kernels::kRowOfWrongChoice;
    }
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, expert_of);
    for (size_t row = 0; row < order.size() && expert_of(order[row]) < experts; ++row) {
      rows.values[static_cast<size_t>(order[row])] = static_cast<double>(row);
      for (int64_t later = expert_of(order[row]) + 1; later <= experts; ++later) ++offsets[later];
    }
  }

  int64_t tokens() const { return choices.shape[0]; }
  int64_t slots() const { return choices.shape[1]; }

  Array choices;
  Values offsets;
  Values order;
  Array rows;
};

// Some choices are -1.
Routing RandomRouting(int64_t tokens, int64_t slots, int32_t experts) {
  const std::vector<int32_t> drawn = RandomIntegers(tokens * slots, experts + 1, 5);
  return {Tabulate(tokens * slots, [&](int64_t i) { return drawn[i] - 1; }), slots, experts};
}

std::function<void(Bench&)> SortByExpertTrial(const Routing& routing) {
  return [=](Bench& bench) {
    const Tensor offsets = bench.Blank({std::ssize(routing.offsets)}, kInt32);
    const Tensor order = bench.Blank({std::ssize(routing.order)}, kInt32);
    const Tensor rows = bench.Blank(routing.rows.shape, kInt32);
    Launch(kernels::SortByExpert{bench.Put(routing.choices), offsets, order, rows});
    bench.Expect("offsets", offsets, routing.offsets, kExact);
    bench.Expect("order", order, routing.order, kExact);
    bench.Expect("rows", rows, routing.rows.values, kExact);
  };
}

TEST_F(SortByExpertTest, IsStable) {
  for (const auto& [tokens, slots, experts] :
       {std::tuple{0, 2, 4}, {1, 1, 1}, {3, 2, 700}, {37, 3, 5}, {1100, 8, 128}}) {
    SCOPED_TRACE(absl::StrCat(tokens, " tokens, ", experts, " experts"));
    Verify(SortByExpertTrial(RandomRouting(tokens, slots, experts)));
  }
}

TEST_F(SortByExpertTest, AllChoicesMayGoToOneExpertOrToNone) {
  for (const double expert : {0, 2, 3, -1}) Verify(SortByExpertTrial({Values(70, expert), 2, 4}));
}

TEST_F(SortByExpertTest, ChoicesWithoutAnExpertComeLastInTheirOwnOrder) {
  const Routing routing({2147483647, 2, -1, 0, 3, 2, -2147483648.0, 0}, 2, 3);
  EXPECT_EQ(routing.offsets, (Values{0, 2, 2, 4}));
  EXPECT_EQ(routing.order, (Values{3, 7, 1, 5, 0, 2, 4, 6}));
  EXPECT_EQ(routing.rows.values, (Values{-2, 2, -1, 0, -2, 3, -2, 1}));
  Verify(SortByExpertTrial(routing));
}

void ForEachRouting(const std::function<void(const Routing&, int64_t width)>& body) {
  for (const auto& [tokens, slots, width] :
       {std::tuple{0, 2, 8}, {3, 2, 0}, {1, 1, 1}, {9, 2, 16}, {13, 3, 21}, {70, 8, 328}}) {
    SCOPED_TRACE(absl::StrCat(tokens, " tokens of width ", width));
    body(RandomRouting(tokens, slots, 4), width);
  }
}

// The operands of a combine, with NaN wherever a choice has no expert.
struct Combination {
  Combination(const Routing& routing, int64_t width, DType dtype)
      : sorted(RandomArray({std::ssize(routing.order), width}, dtype, 1)),
        weights(RandomArray(routing.rows.shape, kFloat32, 2)) {
    std::fill(sorted.values.begin() + static_cast<int64_t>(routing.offsets.back()) * width,
              sorted.values.end(), NAN);
    for (size_t i = 0; i < weights.values.size(); ++i) {
      if (routing.rows.values[i] < 0) weights.values[i] = NAN;
    }
  }

  Array sorted;
  Array weights;
};

TEST_P(ChoicesTest, GatherCopiesOrScalesEachChoicesToken) {
  ForEachRouting([&](const Routing& routing, int64_t width) {
    const Array x = RandomArray({routing.tokens(), width}, dtype(), 1);
    const Array weights = RandomArray(routing.rows.shape, kFloat32, 2);
    const int64_t choices = std::ssize(routing.order);
    Values order = routing.order;
    order.insert(order.end(), {-1, static_cast<double>(choices)});
    for (const bool weighted : {false, true}) {
      const Values expected = Tabulate(std::ssize(order) * width, [&](int64_t i) {
        if (i / width >= choices) return 0.0;
        const auto choice = static_cast<int64_t>(order[i / width]);
        return (weighted ? weights[choice] : 1) * x[choice / routing.slots() * width + i % width];
      });
      Verify([&](Bench& bench) {
        const Tensor sorted = bench.Blank({std::ssize(order), width}, dtype());
        Launch(kernels::GatherChoices{bench.Put(x), bench.Put(IntegerArray(order)),
                                      bench.PutIf(weighted, weights), sorted, routing.slots()});
        bench.Expect("sorted", sorted, expected, weighted ? kFewOperations : kExact);
      });
    }
  });
}

TEST_P(ChoicesTest, CombineSumsTheChoicesThatHaveAnExpert) {
  ForEachRouting([&](const Routing& routing, int64_t width) {
    const Combination in(routing, width, dtype());
    const Array old = RandomArray({routing.tokens(), width}, dtype(), 3);
    for (int options = 0; options < 4; ++options) {
      const bool weighted = (options & 1) != 0;
      const bool accumulate = (options & 2) != 0;
      const Values expected = Tabulate(old.shape.elements(), [&](int64_t i) {
        double sum = accumulate ? old[i] : 0;
        for (int64_t slot = 0; slot < routing.slots(); ++slot) {
          const int64_t choice = i / width * routing.slots() + slot;
          const auto row = static_cast<int64_t>(routing.rows[choice]);
          if (row < 0) continue;
          sum += (weighted ? in.weights[choice] : 1) * in.sorted[row * width + i % width];
        }
        return sum;
      });
      Verify([&](Bench& bench) {
        const Destination out = bench.Target(old, accumulate);
        Launch(kernels::CombineChoices{bench.Put(in.sorted), bench.Put(routing.rows),
                                       bench.PutIf(weighted, in.weights), out});
        bench.Expect("out", out.tensor, expected, kFewOperations);
      });
    }
  });
}

TEST_P(ChoicesTest, CombineBackwardGivesBothGradientsAlsoInPlace) {
  ForEachRouting([&](const Routing& routing, int64_t width) {
    const Combination in(routing, width, dtype());
    const Array incoming = RandomArray({routing.tokens(), width}, dtype(), 3);
    Values of_sorted(in.sorted.values.size(), NAN);
    Values of_weights(in.weights.values.size());
    for (int64_t choice = 0; choice < std::ssize(of_weights); ++choice) {
      const auto row = static_cast<int64_t>(routing.rows[choice]);
      for (int64_t i = 0; row >= 0 && i < width; ++i) {
        const double gradient = incoming[choice / routing.slots() * width + i];
        of_sorted[row * width + i] = in.weights[choice] * gradient;
        of_weights[choice] += in.sorted[row * width + i] * gradient;
      }
    }
    Verify([&](Bench& bench) {
      const Tensor sorted = bench.Put(in.sorted);
      const Tensor rows = bench.Put(routing.rows);
      const Tensor weights = bench.Put(in.weights);
      const Tensor out_gradient = bench.Put(incoming);
      for (const Tensor& result : {Tensor(), bench.Blank(in.sorted.shape, dtype()), sorted}) {
        const Tensor dots = bench.Blank(in.weights.shape, kFloat32);
        Launch(kernels::CombineChoicesBackward{sorted, rows, weights, out_gradient, result, dots});
        bench.Expect("weights_gradient", dots, of_weights, kLongSum);
        if (result) bench.Expect("sorted_gradient", result, of_sorted, kFewOperations);
      }
    });
  });
}

}  // namespace
}  // namespace tessera::testing
