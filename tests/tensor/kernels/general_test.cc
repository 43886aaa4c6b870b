#include "tessera/tensor/kernels/general.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "tessera/tests/tensor/kernels/bench.h"

namespace tessera::testing {
namespace {

using kernels::Formula;

TESSERA_IN_BOTH_DTYPES(GeneralTest);

// Each is [outer, length, inner].
const std::vector<Shape> kLineShapes = {{3, 5, 7}, {1, 301, 1}, {130, 2, 3}, {0, 4, 2}};

int64_t IndexOf(const Shape& shape, int64_t line, int64_t j) {
  return (line / shape[2] * shape[1] + j) * shape[2] + line % shape[2];
}

TEST_P(GeneralTest, EveryFormulaOnAColumnAndATransposedMatrix) {
  using Expected = double (*)(double, double);
  const std::map<Formula, Expected> formulas = {
      {Formula::kCopy, [](double a, double) { return a; }},
      {Formula::kAbs, [](double a, double) { return std::abs(a); }},
      {Formula::kSign, [](double a, double) { return std::copysign(1.0, a); }},
      {Formula::kExp, [](double a, double) { return std::exp(a); }},
      {Formula::kLog, [](double a, double) { return std::log(a); }},
      {Formula::kSqrt, [](double a, double) { return std::sqrt(a); }},
      {Formula::kSin, [](double a, double) { return std::sin(a); }},
      {Formula::kCos, [](double a, double) { return std::cos(a); }},
      {Formula::kTanh, [](double a, double) { return std::tanh(a); }},
      {Formula::kSigmoid, [](double a, double) { return 0.5 + 0.5 * std::tanh(a / 2); }},
      {Formula::kAdd, [](double a, double b) { return a + b; }},
      {Formula::kSub, [](double a, double b) { return a - b; }},
      {Formula::kMul, [](double a, double b) { return a * b; }},
      {Formula::kDiv, [](double a, double b) { return a / b; }},
      {Formula::kPow, [](double a, double b) { return std::pow(a, b); }},
      {Formula::kMaximum, [](double a, double b) { return std::max(a, b); }},
      {Formula::kMinimum, [](double a, double b) { return std::min(a, b); }},
      {Formula::kLt, [](double a, double b) { return a < b ? 1.0 : 0.0; }},
      {Formula::kWhere, [](double, double b) { return b; }}};
  for (const auto& [formula, expected] : formulas) {
    for (const int64_t rows : {0, 37}) {
      SCOPED_TRACE(static_cast<int>(formula));
      const Array a = RandomArray({9, rows}, dtype(), 1, 3);
      const Array b = RandomArray({rows}, dtype(), 2);
      Verify([&, formula = formula, expected = expected](Bench& bench) {
        const Tensor out = bench.Blank({rows, 9}, dtype());
        Launch(kernels::Map{bench.Put(a),
                            bench.Put(b),
                            {},
                            out,
                            formula,
                            0,
                            out.shape(),
                            {{{0, {1, rows}}, {0, {1, 0}}, {}, {0, {9, 1}}}}});
        const auto at = [&](int64_t i) { return expected(a[i % 9 * rows + i / 9], b[i / 9]); };
        bench.Expect("out", out, Tabulate(rows * 9, at), kFewOperations);
      });
    }
  }
}

TEST_P(GeneralTest, SumAndTop) {
  for (const Shape& shape : kLineShapes) {
    const Array x = RandomArray(shape, dtype(), 1);
    const Shape two = shape.With(1, 2);
    Values sums(shape[0] * shape[2]);
    Values values(two.elements());
    Values places(two.elements());
    for (int64_t line = 0; line < std::ssize(sums); ++line) {
      const auto value = [&](int64_t j) { return x[IndexOf(shape, line, j)]; };
      std::vector<int64_t> order(shape[1]);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, std::greater(), value);
      for (const int64_t j : order) sums[line] += value(j);
      for (const int j : {0, 1}) {
        values[IndexOf(two, line, j)] = value(order[j]);
        places[IndexOf(two, line, j)] = static_cast<double>(order[j]);
      }
    }
    Verify([&](Bench& bench) {
      const Tensor sum = bench.Blank(shape.With(1, 1), kFloat32);
      const Tensor top = bench.Blank(two, dtype());
      const Tensor indices = bench.Blank(two, kInt32);
      Launch(kernels::SumAlong{bench.Put(x), sum});
      Launch(kernels::TopAlong{bench.Put(x), top, indices});
      bench.Expect("sum", sum, sums, kFewOperations);
      bench.Expect("values", top, values, kExact);
      bench.Expect("indices", indices, places, kExact);
    });
  }
}

TEST_P(GeneralTest, GatherAndScatterAddWithIndicesOnBothSidesOfTheRange) {
  for (const Shape& shape : kLineShapes) {
    const Shape picked = shape.With(1, 6);
    const Array x = RandomArray(shape, dtype(), 1);
    const Array source = RandomArray(picked, dtype(), 2);
    Array indices{picked, kInt32, Values(picked.elements())};
    Values gathered(picked.elements(), 7);
    Values scattered = x.values;
    for (int64_t line = 0; line < shape[0] * shape[2]; ++line) {
      for (int64_t j = 0; j < 6; ++j) {
        const int64_t at = IndexOf(picked, line, j);
        const int64_t index = (line + j * j) % (shape[1] + 2) - 1;
        indices.values[at] = static_cast<double>(index);
        if (index < 0 || index == shape[1]) continue;
        gathered[at] = x[IndexOf(shape, line, index)];
        scattered[IndexOf(shape, line, index)] += source[at];
      }
    }
    Verify([&](Bench& bench) {
      const Tensor out = bench.Blank(picked, dtype());
      const Tensor sums = bench.Put({shape, kFloat32, x.values});
      Launch(kernels::GatherAlong{bench.Put(x), bench.Put(indices), out, 7});
      Launch(kernels::ScatterAddAlong{bench.Put(source), bench.Put(indices), sums});
      bench.Expect("gathered", out, gathered, kExact);
      bench.Expect("scattered", sums, scattered, kFewOperations);
    });
  }
}

}  // namespace
}  // namespace tessera::testing
