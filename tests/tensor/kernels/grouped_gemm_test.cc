#include <algorithm>
#include <cmath>

#include "tessera/tensor/kernels/experts.h"
#include "tessera/tests/tensor/kernels/bench.h"

namespace tessera::testing {
namespace {

TESSERA_IN_BOTH_DTYPES(GroupedGemmTest);

struct GroupedCase {
  std::vector<int64_t> loads;  // Each expert's rows.
  int64_t unused_rows = 0;
  int64_t inputs = 16;
  int64_t outputs = 24;
};

// The operands of all three GEMMs, with NaN in the unused rows, and their exact results.
struct GroupedReference {
  GroupedReference(const GroupedCase& g, DType dtype) : offsets{0} {
    for (const int64_t load : g.loads) offsets.push_back(static_cast<double>(used_rows += load));
    const auto activations = [&](int64_t columns, uint64_t seed) {
      Array array = RandomArray({used_rows + g.unused_rows, columns}, dtype, seed);
      std::fill(array.values.begin() + used_rows * columns, array.values.end(), NAN);
      return array;
    };
    x = activations(g.inputs, 1);
    out_gradient = activations(g.outputs, 2);
    weights = RandomArray({std::ssize(g.loads) * g.outputs, g.inputs}, dtype, 3);
    out.resize(used_rows * g.outputs);
    x_gradient.resize(used_rows * g.inputs);
    weights_gradient.resize(weights.values.size());
    for (int64_t row = 0, expert = 0; row < used_rows; ++row) {
      while (offsets[expert + 1] <= static_cast<double>(row)) ++expert;
      for (int64_t j = 0; j < g.outputs; ++j) {
        for (int64_t i = 0; i < g.inputs; ++i) {
          const int64_t at = (expert * g.outputs + j) * g.inputs + i;
          out[row * g.outputs + j] += x[row * g.inputs + i] * weights[at];
          x_gradient[row * g.inputs + i] += out_gradient[row * g.outputs + j] * weights[at];
          weights_gradient[at] += out_gradient[row * g.outputs + j] * x[row * g.inputs + i];
        }
      }
    }
  }

  int64_t used_rows = 0;
  Values offsets;
  Array x, out_gradient, weights;
  Values out, x_gradient, weights_gradient;
};

std::function<void(Bench&)> GroupedTrial(const GroupedCase& g, DType dtype, bool accumulate) {
  return [=, r = GroupedReference(g, dtype)](Bench& bench) {
    const Tensor x = bench.Put(r.x);
    const Tensor out_gradient = bench.Put(r.out_gradient);
    const Tensor weights = bench.Put(r.weights);
    const Tensor offsets = bench.Put(IntegerArray(r.offsets));
    const auto check = [&](const char* name, const Shape& shape, DType type, Values expected,
                           const std::function<void(const Destination&)>& launch) {
      const Array old = RandomArray(shape, type, 4);
      for (int64_t i = 0; accumulate && i < std::ssize(expected); ++i) expected[i] += old[i];
      const Destination result = bench.Target(old, accumulate);
      launch(result);
      const Tensor& all = result.tensor;
      const Tensor used(all.storage(), all.byte_offset(), {std::ssize(expected)}, type);
      bench.Expect(name, used, expected, kLongSum);
    };
    check("out", r.out_gradient.shape, dtype, r.out, [&](const Destination& result) {
      Launch(kernels::GroupedGemm{x, weights, offsets, result});
    });
    check("x_gradient", r.x.shape, dtype, r.x_gradient, [&](const Destination& result) {
      Launch(kernels::GroupedGemm{out_gradient, weights, offsets, result, /*input_gradient=*/true});
    });
    check("weights_gradient", r.weights.shape, kFloat32, r.weights_gradient,
          [&](const Destination& result) {
            Launch(kernels::GroupedWeightGradient{x, out_gradient, offsets, result});
          });
  };
}

std::function<void(Bench&)> StoreAndAccumulate(const GroupedCase& g, DType dtype) {
  return
      [stores = GroupedTrial(g, dtype, false), adds = GroupedTrial(g, dtype, true)](Bench& bench) {
        stores(bench);
        adds(bench);
      };
}

TEST_P(GroupedGemmTest, MultipliesEachExpertsRowsByItsWeight) {
  Verify(StoreAndAccumulate({.loads = {5, 1, 9}}, dtype()));
  Verify(StoreAndAccumulate({.loads = {7}}, dtype()));
  Verify(StoreAndAccumulate({.loads = {70, 129, 31, 300}, .inputs = 40}, dtype()));
}

TEST_P(GroupedGemmTest, ExpertsMayHaveNoRows) {
  Verify(StoreAndAccumulate({.loads = {0, 0, 33, 0, 2, 0}}, dtype()));
  Verify(StoreAndAccumulate({.loads = {0, 0}, .unused_rows = 5}, dtype()));
  Verify(StoreAndAccumulate({.loads = {0, 0}}, dtype()));
}

TEST_P(GroupedGemmTest, OneExpertMayHaveAllRows) {
  for (const int expert : {0, 2, 4}) {
    GroupedCase g{.loads = std::vector<int64_t>(5)};
    g.loads[expert] = 320 + expert;
    Verify(StoreAndAccumulate(g, dtype()));
  }
}

TEST_P(GroupedGemmTest, NanInUnusedRowsReachesNoResult) {
  Verify(StoreAndAccumulate({.loads = {3, 20, 6}, .unused_rows = 1}, dtype()));
  Verify(StoreAndAccumulate({.loads = {3, 70, 0}, .unused_rows = 200}, dtype()));
}

TEST_P(GroupedGemmTest, LoadsMayEndOnAndBesideTheEdgesOfTiles) {
  Verify(StoreAndAccumulate({.loads = {64, 63, 65, 128, 0, 127, 1, 32, 16, 17, 191}}, dtype()));
  Verify(StoreAndAccumulate({.loads = {511, 512, 1025}, .inputs = 8, .outputs = 8}, dtype()));
}

// On CUDA, the weight's gradient then takes two rounds of partial sums.
TEST_P(GroupedGemmTest, TakesManyExperts) {
  GroupedCase g{.loads = std::vector<int64_t>(150, 1), .inputs = 8, .outputs = 8};
  g.loads[7] = 300;
  g.loads[140] = 750;
  Verify(StoreAndAccumulate(g, dtype()));
}

TEST_P(GroupedGemmTest, TakesAnyWidth) {
  for (const auto& [inputs, outputs] :
       {std::pair{1, 1}, {13, 7}, {8, 5}, {12, 20}, {0, 8}, {8, 0}, {256, 128}}) {
    SCOPED_TRACE(absl::StrCat(inputs, " inputs, ", outputs, " outputs"));
    Verify(StoreAndAccumulate({{19, 0, 3}, /*unused_rows=*/2, inputs, outputs}, dtype()));
  }
}

}  // namespace
}  // namespace tessera::testing
