#include "tessera/tensor/kernels/cross_entropy.h"

#include <algorithm>
#include <cmath>

#include "tessera/tests/tensor/kernels/bench.h"

namespace tessera::testing {
namespace {

TESSERA_IN_BOTH_DTYPES(CrossEntropyTest);

// The losses and the gradient.
std::pair<Values, Values> PlainCrossEntropy(const Array& logits, int64_t classes,
                                            const Values& targets, float softcap, float z_loss) {
  Values losses;
  Values gradient = logits.values;
  for (int64_t row = 0; row < std::ssize(targets); ++row) {
    double* x = &gradient[row * logits.shape.columns()];
    const auto target = static_cast<int64_t>(targets[row]);
    Values slopes(classes, 1);
    for (int64_t i = 0; softcap > 0 && i < classes; ++i) {
      slopes[i] = std::pow(std::cosh(x[i] / softcap), -2);
      x[i] = softcap * std::tanh(x[i] / softcap);
    }
    const double largest = *std::max_element(x, x + classes);
    double sum = 0;
    for (int64_t i = 0; i < classes; ++i) sum += std::exp(x[i] - largest);
    const double log_sum = largest + std::log(sum);
    const double penalty = z_loss * log_sum * log_sum;
    losses.push_back(target < 0 ? 0 : target < classes ? log_sum - x[target] + penalty : NAN);
    losses.push_back(target < 0 ? 0 : 1);
    for (int64_t i = 0; i < classes; ++i) {
      const double p = std::exp(x[i] - log_sum);
      x[i] = target < 0 ? 0 : (p - (i == target ? 1 : 0) + 2 * z_loss * log_sum * p) * slopes[i];
    }
  }
  return {losses, gradient};
}

std::function<void(Bench&)> CrossEntropyTrial(const Array& logits, int64_t classes,
                                              const Values& targets, float softcap = 0,
                                              float z_loss = 0) {
  return [=, plain = PlainCrossEntropy(logits, classes, targets, softcap, z_loss)](Bench& bench) {
    const auto& [losses, gradient] = plain;
    const Tensor tensor = bench.Put(logits);
    const Tensor labels = bench.Put(IntegerArray(targets));
    for (const bool write_gradient : {false, true}) {
      const Tensor out = bench.Blank({std::ssize(targets), 2}, kFloat32);
      Launch(kernels::CrossEntropy{tensor, labels, out, classes, write_gradient, softcap, z_loss});
      bench.Expect("losses", out, losses, kFewOperations);
      bench.Expect("logits", tensor, write_gradient ? gradient : logits.values,
                   write_gradient ? kFewOperations : kExact);
    }
  };
}

// `count` columns from `first` on, and one of padding that would dominate any sum.
Array ColumnsOf(const Array& whole, int64_t first, int64_t count) {
  const Shape shape = {whole.shape[0], count + 1};
  return {shape, whole.dtype, Tabulate(shape.elements(), [&](int64_t i) -> double {
            const int64_t column = i % shape[1];
            return column < count ? whole[i / shape[1] * whole.shape[1] + first + column]
                                  : INFINITY;
          })};
}

// Rank i has the classes from `cuts[i]` to `cuts[i + 1]`.
std::function<void(Bench&)> SlicedTrial(const Array& logits, const std::vector<int64_t>& cuts,
                                        const Values& targets, float softcap = 0,
                                        float z_loss = 0) {
  return
      [=, plain = PlainCrossEntropy(logits, cuts.back(), targets, softcap, z_loss)](Bench& bench) {
        const int64_t ranks = std::ssize(cuts) - 1;
        const int64_t rows = std::ssize(targets);
        const Tensor labels = bench.Put(IntegerArray(targets));
        const Tensor statistics =
            bench.Blank({ranks, rows, kernels::LogitStatistics::kColumns}, kFloat32);
        std::vector<Tensor> parts;
        for (int64_t i = 0; i < ranks; ++i) {
          const int64_t classes = cuts[i + 1] - cuts[i];
          parts.push_back(bench.Put(ColumnsOf(logits, cuts[i], classes)));
          Launch(kernels::LogitStatistics{parts[i], labels, statistics.Narrow(i, 1).AsMatrix(),
                                          classes, cuts[i], softcap});
        }
        for (int64_t i = 0; i < ranks; ++i) {
          const int64_t classes = cuts[i + 1] - cuts[i];
          const Tensor out = bench.Blank({rows, 2}, kFloat32);
          Launch(kernels::CrossEntropy{parts[i], labels, out, classes, /*write_gradient=*/true,
                                       softcap, z_loss, cuts[i], statistics});
          bench.Expect("losses", out, plain.first, kFewOperations);
          const Array gradient =
              ColumnsOf({logits.shape, logits.dtype, plain.second}, cuts[i], classes);
          // A slice is held to the scale of the whole gradient.
          bench.Expect("gradient", parts[i], gradient.values,
                       {.share = kFewOperations.share, .scale = 1});
        }
      };
}

TEST_P(CrossEntropyTest, GivesLossAndGradientAndLeavesPaddingAlone) {
  for (const auto& [classes, columns] :
       {std::pair{1, 1}, {7, 7}, {64, 64}, {61, 64}, {2051, 2051}, {50257, 50264}}) {
    SCOPED_TRACE(classes);
    Array logits = RandomArray({4, columns}, dtype(), 1, 8);
    // Padding that took part would dominate the sum.
    for (int64_t i = 0; i < logits.shape.elements(); ++i) {
      if (i % columns >= classes) logits.values[i] = INFINITY;
    }
    Verify(CrossEntropyTrial(logits, classes, {0, classes - 1.0, -100, std::floor(classes / 2.0)}));
  }
}

TEST_P(CrossEntropyTest, CapsTheLogitsAndAddsZLoss) {
  for (const auto& [classes, columns] : {std::pair{1, 1}, {7, 7}, {61, 64}, {2051, 2056}}) {
    Array logits = RandomArray({4, columns}, dtype(), 1, 4);
    for (int64_t i = 0; i < logits.shape.elements(); ++i) {
      if (i % columns >= classes) logits.values[i] = INFINITY;
    }
    const Values targets = {0, classes - 1.0, -100, std::floor(classes / 2.0)};
    for (const auto& [softcap, z_loss] :
         {std::pair{3.0F, 0.0F}, {0, 0.25F}, {3, 0.25F}, {30, 0.125F}, {1e6F, 0}}) {
      SCOPED_TRACE(absl::StrCat(classes, " classes, softcap ", softcap, ", z-loss ", z_loss));
      Verify(CrossEntropyTrial(logits, classes, targets, softcap, z_loss));
    }
  }
}

TEST_P(CrossEntropyTest, TheCapBoundsAnyLogitButHidesNoNanOrUnknownTarget) {
  Array logits = RandomArray({3, 70}, dtype(), 1);
  logits.values[3] = INFINITY;
  logits.values[4] = -INFINITY;
  logits.values[69] = 0x1p100;
  logits.values[100] = NAN;
  Verify(CrossEntropyTrial(logits, 70, {1, 1, 70}, /*softcap=*/2, /*z_loss=*/0.25F));
}

TEST_P(CrossEntropyTest, TakesNoRows) {
  Verify(CrossEntropyTrial(RandomArray({0, 9}, dtype(), 1), 9, {}));
}

TEST_P(CrossEntropyTest, AnUnknownTargetMakesTheLossNan) {
  Verify(CrossEntropyTrial(RandomArray({3, 12}, dtype(), 1), 9, {9, 2, 2e9}));
}

TEST_P(CrossEntropyTest, SurvivesLargeAndMaskedLogits) {
  Array logits = RandomArray({2, 300}, dtype(), 1, 4);
  for (int64_t i = 0; i < 600; ++i) {
    logits.values[i] =
        i % 300 < 40 ? -INFINITY : Rounded(logits[i] + (i < 300 ? 500 : -500), dtype());
  }
  Verify(CrossEntropyTrial(logits, 300, {41, 299}));
}

TEST_P(CrossEntropyTest, ANanLogitReachesTheLoss) {
  Array logits = RandomArray({2, 70}, dtype(), 1);
  logits.values[33] = NAN;
  Verify(CrossEntropyTrial(logits, 70, {1, 1}));
}

TEST_P(CrossEntropyTest, StatisticsDescribeASlicesClassesForTheRowsThatCount) {
  const Array logits = ColumnsOf(RandomArray({5, 70}, dtype(), 1, 4), 0, 70);
  const Values targets = {10, 79, 9, 80, -100};
  for (const float softcap : {0.0F, 3.0F}) {
    Values expected;
    for (int64_t row = 0; row < 4; ++row) {
      const Values x = Tabulate(70, [&](int64_t i) {
        const double logit = logits[row * 71 + i];
        return softcap > 0 ? softcap * std::tanh(logit / softcap) : logit;
      });
      const double largest = std::ranges::max(x);
      double sum = 0;
      for (const double each : x) sum += std::exp(each - largest);
      expected.insert(expected.end(), {largest, sum, row < 2 ? x[row * 69] : NAN});
    }
    expected.resize(expected.size() + 3);
    Verify([&](Bench& bench) {
      const Tensor out = bench.Blank({5, 3}, kFloat32);
      Launch(kernels::LogitStatistics{.logits = bench.Put(logits),
                                      .targets = bench.Put(IntegerArray(targets)),
                                      .out = out,
                                      .classes = 70,
                                      .first_class = 10,
                                      .softcap = softcap});
      bench.Expect("statistics", out, expected, kFewOperations);
    });
  }
}

TEST_P(CrossEntropyTest, SlicesOfTheClassesGiveTheWholeLossAndTheirOwnGradient) {
  const Array logits = RandomArray({7, 2200}, dtype(), 1, 4);
  const Values targets = {0, 1, 63, -100, 64, 2199, 2200};  // No rank has the last.
  Verify(SlicedTrial(logits, {0, 1, 64, 2200}, targets));
  Verify(SlicedTrial(logits, {0, 1, 64, 2200}, targets, /*softcap=*/3, /*z_loss=*/0.25F));
  Verify(SlicedTrial(RandomArray({0, 9}, dtype(), 1), {0, 4, 9}, {}));
}

TEST_P(CrossEntropyTest, ASliceMayBeFarBelowTheOthersOrMaskedOrHoldANan) {
  Array logits = RandomArray({5, 30}, dtype(), 1, 4);
  for (int64_t i = 0; i < 10; ++i) {
    logits.values[i] = Rounded(logits[i] - 500, dtype());
    logits.values[50 + i] = Rounded(logits[50 + i] + 500, dtype());
    logits.values[60 + i] = -INFINITY;
  }
  logits.values[95] = NAN;
  logits.values[145] = NAN;
  Verify(SlicedTrial(logits, {0, 10, 20, 30}, {15, 25, 15, 15, 25}));
}

}  // namespace
}  // namespace tessera::testing
