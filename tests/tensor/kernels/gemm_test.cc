#include "tessera/tensor/kernels/gemm.h"

#include <cmath>

#include "tessera/tests/tensor/kernels/bench.h"

namespace tessera::testing {
namespace {

TESSERA_IN_BOTH_DTYPES(GemmTest);

struct GemmCase {
  int64_t m, n, k;
  bool transpose_a = false;
  bool transpose_b = false;
  bool bias = false;
  bool accumulate = false;
  bool fp32_result = false;
  int64_t padding = 0;  // Unused columns of each matrix.
  bool addend = false;
};

// NaN in its padding, which would spoil any GEMM that read it.
Array PaddedMatrix(int64_t rows, int64_t columns, bool transposed, int64_t padding, DType dtype,
                   uint64_t seed) {
  if (transposed) std::swap(rows, columns);
  Array matrix = RandomArray({rows, columns + padding}, dtype, seed);
  for (int64_t i = 0; i < matrix.shape.elements(); ++i) {
    if (i % (columns + padding) >= columns) matrix.values[i] = NAN;
  }
  return matrix;
}

std::function<void(Bench&)> GemmTrial(const GemmCase& g, DType dtype) {
  const Array a = PaddedMatrix(g.m, g.k, g.transpose_a, g.padding, dtype, 1);
  const Array b = PaddedMatrix(g.k, g.n, g.transpose_b, g.padding, dtype, 2);
  Array bias = RandomArray({g.n}, dtype, 3);
  Array old = RandomArray({g.m, g.n + g.padding}, g.fp32_result ? kFloat32 : dtype, 4);
  // Outside an epilogue, these two are added first, in the result's dtype. Their sum is exact in
  // it.
  for (Array* array : {&bias, &old}) {
    for (double& value : array->values) value = std::round(value * 64) / 64;
  }
  const auto element = [](const Array& matrix, bool transposed, int64_t row, int64_t column) {
    const int64_t stride = matrix.shape.columns();
    return matrix[transposed ? column * stride + row : row * stride + column];
  };
  const Array addend = old;
  Values expected = old.values;
  for (int64_t i = 0; i < g.m; ++i) {
    for (int64_t j = 0; j < g.n; ++j) {
      const int64_t at = i * (g.n + g.padding) + j;
      double sum = (g.accumulate || g.addend ? old[at] : 0) + (g.bias ? bias[j] : 0);
      for (int64_t p = 0; p < g.k; ++p) {
        sum += element(a, g.transpose_a, i, p) * element(b, g.transpose_b, p, j);
      }
      expected[at] = sum;
      if (!g.accumulate) old.values[at] = NAN;
    }
  }
  return [=](Bench& bench) {
    const Tensor c = bench.Put(old);
    Launch(kernels::Gemm{bench.Put(a), bench.Put(b), bench.PutIf(g.bias, bias),
                         Destination{c, g.accumulate}, g.m, g.n, g.k, g.transpose_a, g.transpose_b,
                         /*batch=*/1, bench.PutIf(g.addend, addend)});
    bench.Expect("c", c, expected, kLongSum);
  };
}

TEST_P(GemmTest, BatchedGemm) {
  const Array a = RandomArray({3, 5, 7}, dtype(), 1);
  const Array b = RandomArray({3, 9, 7}, dtype(), 2);
  const Values expected = Tabulate(3 * 5 * 9, [&](int64_t i) {
    double sum = 0;
    for (int p = 0; p < 7; ++p) sum += a[i / 9 * 7 + p] * b[(i / 45 * 9 + i % 9) * 7 + p];
    return sum;
  });
  Verify([&](Bench& bench) {
    const Tensor c = bench.Blank({3, 5, 9}, dtype());
    Launch(kernels::Gemm{bench.Put(a), bench.Put(b), {}, c, 5, 9, 7, false, true, /*batch=*/3});
    bench.Expect("c", c, expected, kLongSum);
  });
}

TEST_P(GemmTest, EveryCombinationOfOptions) {
  for (int options = 0; options < 64; ++options) {
    SCOPED_TRACE(options);
    const auto has = [&](int bit) { return (options >> bit & 1) != 0; };
    Verify(GemmTrial({5, 16, 11, has(0), has(1), has(2), has(3), has(4), has(5) ? 3 : 0}, dtype()));
  }
}

TEST_P(GemmTest, AddsAnotherMatrix) {
  for (int options = 0; options < 16; ++options) {
    SCOPED_TRACE(options);
    const auto has = [&](int bit) { return (options >> bit & 1) != 0; };
    Verify(GemmTrial({.m = 5,
                      .n = 16,
                      .k = has(0) ? 0 : 24,
                      .transpose_b = true,
                      .bias = has(1),
                      .fp32_result = has(2),
                      .padding = has(3) ? 3 : 0,
                      .addend = true},
                     dtype()));
  }
}

TEST_P(GemmTest, EachMatrixMayStartAtAColumn) {
  constexpr int64_t kSide = 8;
  constexpr int64_t kStride = 32;
  const Array a = RandomArray({kSide, kStride}, dtype(), 1);
  const Array b = RandomArray({kSide, kStride}, dtype(), 2);
  const Array old = RandomArray({kSide, kStride}, kFloat32, 3);
  for (int options = 0; options < 8; ++options) {
    SCOPED_TRACE(options);
    const bool transposed = (options & 1) != 0;
    const bool accumulate = (options & 2) != 0;
    const int64_t unit = (options & 4) != 0 ? 8 : 3;
    Values expected = old.values;
    for (int64_t i = 0; i < kSide * kSide; ++i) {
      const int64_t row = i / kSide;
      const int64_t column = i % kSide;
      double& sum = expected[row * kStride + 3 * unit + column];
      for (int64_t p = 0; p < kSide; ++p) {
        sum += a[unit + (transposed ? p * kStride + row : row * kStride + p)] *
               b[2 * unit + (transposed ? column * kStride + p : p * kStride + column)];
      }
    }
    Verify([=](Bench& bench) {
      const Tensor c = bench.Put(old);
      Launch(kernels::Gemm{bench.Put(a),
                           bench.Put(b),
                           {},
                           Destination{c, accumulate},
                           kSide,
                           kSide,
                           kSide,
                           transposed,
                           transposed,
                           /*batch=*/1,
                           bench.PutIf(!accumulate, old),
                           unit,
                           2 * unit,
                           3 * unit});
      bench.Expect("c", c, expected, kLongSum);
    });
  }
}

TEST_P(GemmTest, EmptyAndThinShapes) {
  for (const auto& [m, n, k] :
       {std::tuple{0, 4, 3}, {4, 0, 3}, {4, 3, 0}, {1, 1, 1}, {1, 9, 5}, {9, 1, 5}, {9, 5, 1}}) {
    for (int options = 0; options < 8; ++options) {
      SCOPED_TRACE(absl::StrCat(m, " x ", n, " x ", k, ", options ", options));
      const auto has = [&](int bit) { return (options >> bit & 1) != 0; };
      Verify(GemmTrial({m, n, k, has(0), has(1), has(2), has(0) != has(2)}, dtype()));
    }
  }
}

TEST_P(GemmTest, CrossesTilesInEachDirection) {
  Verify(GemmTrial({.m = 1030, .n = 7, .k = 33, .transpose_b = true, .bias = true}, dtype()));
  Verify(GemmTrial({.m = 7, .n = 1030, .k = 33, .accumulate = true, .padding = 2}, dtype()));
  Verify(GemmTrial({.m = 33, .n = 40, .k = 1555, .transpose_a = true}, dtype()));
  Verify(GemmTrial(
      {.m = 65, .n = 72, .k = 400, .transpose_a = true, .accumulate = true, .fp32_result = true},
      dtype()));
}

TEST_P(GemmTest, StridesThatArePowersOfTwo) {
  Verify(GemmTrial({.m = 17, .n = 768, .k = 260, .bias = true}, dtype()));
  Verify(
      GemmTrial({.m = 768, .n = 17, .k = 260, .transpose_a = true, .transpose_b = true}, dtype()));
  Verify(GemmTrial(
      {.m = 700, .n = 60, .k = 260, .transpose_a = true, .accumulate = true, .padding = 68},
      dtype()));
}

}  // namespace
}  // namespace tessera::testing
