#include "tessera/tensor/kernels/general.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "tessera/tensor/kernels/sort.h"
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
      {Formula::kErf, [](double a, double) { return std::erf(a); }},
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

TEST_P(GeneralTest, Sum) {
  for (const Shape& shape : kLineShapes) {
    const Array x = RandomArray(shape, dtype(), 1);
    Values sums(shape[0] * shape[2]);
    for (int64_t line = 0; line < std::ssize(sums); ++line) {
      for (int64_t j = 0; j < shape[1]; ++j) sums[line] += x[IndexOf(shape, line, j)];
    }
    Verify([&](Bench& bench) {
      const Tensor sum = bench.Blank(shape.With(1, 1), kFloat32);
      Launch(kernels::SumAlong{bench.Put(x), sum});
      bench.Expect("sum", sum, sums, kFewOperations);
    });
  }
}

// Few distinct values in a narrow dtype, so that there are many ties.
Array LinesOf(const Shape& shape, DType dtype) {
  if (IsFloating(dtype)) return RandomArray(shape, dtype, 1);
  Array x = RandomArray(shape, kFloat32, 1, dtype == kInt64 ? 1e12 : 100);
  for (double& value : x.values) value = std::floor(dtype == kUInt8 ? value + 128 : value);
  x.dtype = dtype;
  return x;
}

class LinesTest : public KernelTest {
 protected:
  void VerifySort(const Shape& shape, const Array& x, int64_t kept, bool descending) {
    SCOPED_TRACE(absl::StrCat(NameOf(x.dtype), shape.ToString(), " ", kept, " ", descending));
    const Shape first = shape.With(1, kept);
    Values values(first.elements());
    Values places(first.elements());
    for (int64_t line = 0; line < shape[0] * shape[2]; ++line) {
      std::vector<std::pair<double, int64_t>> order(shape[1]);
      for (int64_t j = 0; j < shape[1]; ++j) {
        order[j] = {(descending ? -1 : 1) * x[IndexOf(shape, line, j)], j};
      }
      std::sort(order.begin(), order.end());
      for (int64_t j = 0; j < kept; ++j) {
        values[IndexOf(first, line, j)] = x[IndexOf(shape, line, order[j].second)];
        places[IndexOf(first, line, j)] = static_cast<double>(order[j].second);
      }
    }
    Verify([&](Bench& bench) {
      const Tensor sorted = bench.Blank(first, x.dtype);
      const Tensor indices = bench.Blank(first, kInt32);
      Launch(kernels::SortAlong{bench.Put(x), sorted, indices, descending});
      bench.Expect("values", sorted, values, kExact);
      bench.Expect("indices", indices, places, kExact);
    });
  }
};

TEST_F(LinesTest, SortAndTopKOnEitherSideOfARunsLength) {
  for (const DType dtype : {kFloat32, kBFloat16, kInt32, kInt64, kUInt8}) {
    for (const Shape& shape : {Shape{3, 5, 7}, {2, 16, 1}, {2, 17, 3}, {2, 301, 2}, {0, 4, 2}}) {
      for (const int64_t kept : {int64_t{1}, shape[1] / 3, shape[1] - 1, shape[1]}) {
        VerifySort(shape, LinesOf(shape, dtype), kept, /*descending=*/kept % 2 == 1);
      }
    }
  }
}

TEST_F(LinesTest, SortAndTopKOfLongLines) {
  const Shape shape = {2, 17'001, 1};
  VerifySort(shape, LinesOf(shape, kInt32), shape[1], /*descending=*/false);
  VerifySort(shape, LinesOf(shape, kBFloat16), 50, /*descending=*/true);
  // Every element beats all before it.
  const auto rising = [](int64_t i) { return static_cast<double>(i); };
  VerifySort(shape, {shape, kFloat32, Tabulate(shape.elements(), rising)}, 50, /*descending=*/true);
}

TEST_F(LinesTest, CumsumInBothDirectionsWithUpToThreeLevelsOfTotals) {
  for (const DType dtype : {kFloat32, kBFloat16, kInt32}) {
    for (const Shape& shape :
         {Shape{3, 32, 2}, {2, 33, 3}, {2, 1100, 3}, {1, 33'000, 1}, {0, 40, 2}}) {
      const Array x = LinesOf(shape, dtype);
      for (const bool reverse : {false, true}) {
        Values sums(shape.elements());
        for (int64_t line = 0; line < shape[0] * shape[2]; ++line) {
          double sum = 0;
          for (int64_t j = 0; j < shape[1]; ++j) {
            const int64_t at = IndexOf(shape, line, reverse ? shape[1] - 1 - j : j);
            sums[at] = sum += x[at];
          }
        }
        Verify([&](Bench& bench) {
          const Tensor out = bench.Blank(shape, IsFloating(dtype) ? dtype : kInt64);
          Launch(kernels::CumsumAlong{bench.Put(x), out, reverse});
          bench.Expect("sums", out, sums, IsFloating(dtype) ? kFewOperations : kExact);
        });
      }
    }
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
