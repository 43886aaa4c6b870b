#include "tessera/tensor/kernels/cross_entropy.h"

#include <algorithm>
#include <cmath>

#include "tessera/tests/tensor/kernels/bench.h"

namespace tessera::testing {
namespace {

TESSERA_IN_BOTH_DTYPES(CrossEntropyTest);

std::function<void(Bench&)> CrossEntropyTrial(const Array& logits, int64_t classes,
                                              const Values& targets, float softcap = 0,
                                              float z_loss = 0) {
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
  return [=](Bench& bench) {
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

}  // namespace
}  // namespace tessera::testing
