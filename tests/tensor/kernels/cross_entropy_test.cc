#include "tessera/tensor/kernels/cross_entropy.h"

#include <algorithm>
#include <cmath>

#include "tessera/tests/tensor/kernels/bench.h"

namespace tessera::testing {
namespace {

TESSERA_IN_BOTH_DTYPES(CrossEntropyTest);

std::function<void(Bench&)> CrossEntropyTrial(const Array& logits, int64_t classes,
                                              const Values& targets) {
  Values losses;
  Values gradient = logits.values;
  for (int64_t row = 0; row < std::ssize(targets); ++row) {
    double* x = &gradient[row * logits.shape.columns()];
    const auto target = static_cast<int64_t>(targets[row]);
    const double largest = *std::max_element(x, x + classes);
    double sum = 0;
    for (int64_t i = 0; i < classes; ++i) sum += std::exp(x[i] - largest);
    const double log_sum = largest + std::log(sum);
    losses.push_back(target < 0 ? 0 : target < classes ? log_sum - x[target] : NAN);
    losses.push_back(target < 0 ? 0 : 1);
    for (int64_t i = 0; i < classes; ++i) {
      x[i] = target < 0 ? 0 : std::exp(x[i] - log_sum) - (i == target ? 1 : 0);
    }
  }
  return [=](Bench& bench) {
    const Tensor tensor = bench.Put(logits);
    const Tensor labels = bench.Put(IntegerArray(targets));
    for (const bool write_gradient : {false, true}) {
      const Tensor out = bench.Blank({std::ssize(targets), 2}, kFloat32);
      Launch(kernels::CrossEntropy{tensor, labels, out, classes, write_gradient});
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
