#include "tessera/tensor/kernels/reduce.h"

#include <cmath>

#include "tessera/tensor/kernels/exact_sum.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/tensor/kernels/bench.h"

namespace tessera::testing {
namespace {

TESSERA_IN_BOTH_DTYPES(SumTest);
using ExactReductionTest = KernelTest;

TEST_P(SumTest, SumsRows) {
  for (const Shape& shape :
       {Shape{0, 8}, {3, 0}, {1, 1}, {5, 7}, {37, 72}, {700, 67}, {70001, 2}}) {
    for (const bool accumulate : {false, true}) {
      SCOPED_TRACE(shape.ToString());
      const Array x = RandomArray(shape, dtype(), 1);
      const Array old = RandomArray({shape[1]}, kFloat32, 2);
      Values sums = accumulate ? old.values : Values(shape[1]);
      for (int64_t i = 0; i < shape.elements(); ++i) sums[i % shape[1]] += x[i];
      Verify([&](Bench& bench) {
        const Destination out = bench.Target(old, accumulate);
        Launch(kernels::SumRows{.x = bench.Put(x), .out = out});
        bench.Expect("out", out.tensor, sums, kLongSum);
      });
    }
  }
}

// Every other item accumulates, and every third is fp32 whatever the others are.
std::function<void(Bench&)> SumInOrderTrial(const std::vector<Shape>& shapes, DType dtype) {
  std::vector<Array> parts;
  std::vector<Array> olds;
  std::vector<Values> sums;
  for (size_t i = 0; i < shapes.size(); ++i) {
    const int64_t elements = shapes[i][1];
    parts.push_back(RandomArray(shapes[i], i % 3 == 2 ? kFloat32 : dtype, 2 * i, 1000.0 / 3));
    olds.push_back(RandomArray({elements}, kFloat32, 2 * i + 1));
    Values& sum = sums.emplace_back(i % 2 == 0 ? olds[i].values : Values(elements));
    for (int64_t j = 0; j < shapes[i].elements(); ++j) {
      sum[j % elements] = Rounded(sum[j % elements] + parts[i][j], kFloat32);
    }
  }
  return [=](Bench& bench) {
    kernels::SumInOrder kernel;
    std::vector<Destination> outs;
    for (size_t i = 0; i < parts.size(); ++i) {
      outs.push_back(bench.Target(olds[i], i % 2 == 0));
      kernel.items.push_back({.parts = bench.Put(parts[i]), .out = outs[i]});
    }
    Launch(bench.device().compute(), kernel);
    for (size_t i = 0; i < parts.size(); ++i) {
      bench.Expect(absl::StrCat("item ", i), outs[i].tensor, sums[i], kExact);
    }
  };
}

TEST_P(SumTest, SumsStrictlyFromLeftToRight) {
  Verify(SumInOrderTrial({}, dtype()));
  Verify(SumInOrderTrial({{5, 64}}, dtype()));
  Verify(SumInOrderTrial({{0, 5}, {0, 5}, {3, 0}, {7, 1}, {4, 20000}, {3, 8195}}, dtype()));
  Verify(SumInOrderTrial(std::vector<Shape>(200, {3, 5}), dtype()));
}

Tensor PutEmptySum(Bench& bench) {
  return bench.Put(IntegerArray(Values(kernels::ExactSum::kWords), kInt64));
}

double ValueOfSum(const Tensor& words) {
  kernels::ExactSum sum{};
  DownloadBytes(words, &sum);
  return sum.Value();
}

TEST_F(ExactReductionTest, AddsValuesExactly) {
  Verify([&](Bench& bench) {
    const Tensor sum = PutEmptySum(bench);
    for (const double value : {0x1p100, 0.5, -0x1p100, 3.0}) {
      Launch(kernels::AddExactly{.value = bench.Put({{}, kFloat32, {value}}), .sum = sum});
    }
    EXPECT_EQ(ValueOfSum(sum), 3.5);
  });
}

TEST_F(ExactReductionTest, AddsTheSquaresOfManyMatrices) {
  for (const std::vector<Shape>& shapes : {std::vector<Shape>{},
                                           {{0, 5}, {5, 0}, {1, 1}},
                                           {{70, 7}, {3, 128}},
                                           {{2, 4096}, {3, 8195}},
                                           std::vector<Shape>(150, {2, 3})}) {
    SCOPED_TRACE(shapes.size());
    std::vector<Array> matrices;
    double expected = 0;
    for (const Shape& shape : shapes) {
      matrices.push_back(RandomArray(shape, kFloat32, matrices.size()));
      for (const double value : matrices.back().values) expected += value * value;
    }
    Verify([&](Bench& bench) {
      const Tensor sum = PutEmptySum(bench);
      kernels::AddSquares kernel{.sum = sum};
      for (const Array& matrix : matrices) kernel.matrices.emplace_back(bench.Put(matrix));
      Launch(kernel);
      EXPECT_NEAR(ValueOfSum(sum), expected, 1e-6 * expected);
      Launch(kernel);
      EXPECT_NEAR(ValueOfSum(sum), 2 * expected, 2e-6 * expected);
    });
  }
}

TEST_F(ExactReductionTest, SquaresHaveTheSameBitsHoweverRowsAreDivided) {
  for (const int64_t columns : {1, 131, 4100}) {
    const Array matrix = RandomArray({41, columns}, kFloat32, 1);
    Verify([&](Bench& bench) {
      const Tensor whole = PutEmptySum(bench);
      const Tensor cut = PutEmptySum(bench);
      Launch(kernels::AddSquares{.matrices = {bench.Put(matrix)}, .sum = whole});
      // Each shard has memory of its own, so its rows are aligned differently from the unsharded
      // matrix's.
      for (const auto& [first, end] : {std::pair{38, 41}, {0, 1}, {1, 38}}) {
        const auto begin = matrix.values.begin();
        const Array shard{
            {end - first, columns}, kFloat32, {begin + first * columns, begin + end * columns}};
        Launch(kernels::AddSquares{.matrices = {bench.Put(shard)}, .sum = cut});
      }
      EXPECT_EQ(ToIntegers(whole), ToIntegers(cut));
    });
  }
}

TEST_F(ExactReductionTest, ASquareThatIsNotFiniteMakesTheSumNan) {
  for (const double bad : Values{NAN, -INFINITY, 1e30}) {
    Array matrix = RandomArray({3, 50}, kFloat32, 1);
    matrix.values[99] = bad;
    Verify([&](Bench& bench) {
      const Tensor sum = PutEmptySum(bench);
      Launch(kernels::AddSquares{.matrices = {bench.Put(matrix)}, .sum = sum});
      EXPECT_TRUE(std::isnan(ValueOfSum(sum)));
    });
  }
}

}  // namespace
}  // namespace tessera::testing
