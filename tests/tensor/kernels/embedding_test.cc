#include "tessera/tensor/kernels/embedding.h"

#include <cmath>

#include "tessera/tests/support/values.h"
#include "tessera/tests/tensor/kernels/bench.h"

namespace tessera::testing {
namespace {

TESSERA_IN_BOTH_DTYPES(EmbeddingTest);

std::function<void(Bench&)> EmbeddingTrial(const Values& indices, int64_t entries, int64_t width,
                                           DType dtype) {
  const int64_t count = std::ssize(indices);
  const Array table = RandomArray({entries, width}, dtype, 1);
  const Array incoming = RandomArray({count, width}, dtype, 2);
  const Array old = RandomArray({entries, width}, kFloat32, 3);
  Values rows(count * width, NAN);
  Values gradient = old.values;
  Values first(entries * width);  // With index 2 as padding.
  for (int64_t i = 0; i < count * width; ++i) {
    const auto index = static_cast<int64_t>(indices[i / width]);
    if (index < 0 || index >= entries) continue;
    rows[i] = table[index * width + i % width];
    gradient[index * width + i % width] += incoming[i];
    if (index != 2) first[index * width + i % width] += incoming[i];
  }
  return [=](Bench& bench) {
    const Tensor tokens = bench.Put(IntegerArray(indices));
    const Tensor out = bench.Blank(incoming.shape, dtype);
    Launch(kernels::EmbeddingForward{.indices = tokens, .table = bench.Put(table), .out = out});
    bench.Expect("out", out, rows, kExact);
    const Tensor sums = bench.Put(old);
    Launch(kernels::EmbeddingBackward{tokens, bench.Put(incoming), Destination{sums, true}});
    bench.Expect("table_gradient", sums, gradient, kLongSum);
    const Tensor fresh = bench.Blank(old.shape, kFloat32);
    Launch(kernels::EmbeddingBackward{tokens, bench.Put(incoming), fresh, /*padding=*/2});
    bench.Expect("first table_gradient", fresh, first, kLongSum);
  };
}

Values RandomTokens(int64_t count, int32_t entries) {
  const std::vector<int32_t> tokens = RandomIntegers(count, entries, 4);
  return {tokens.begin(), tokens.end()};
}

TEST_P(EmbeddingTest, LooksUpAndAddsBack) {
  for (const auto& [count, entries, width] :
       {std::tuple{0, 5, 8}, {1, 1, 1}, {1, 3, 7}, {17, 5, 16}, {300, 1000, 13}, {1031, 9, 72}}) {
    SCOPED_TRACE(absl::StrCat(count, " tokens of width ", width));
    Verify(EmbeddingTrial(RandomTokens(count, entries), entries, width, dtype()));
  }
}

// Sorted, the runs begin and end on, just before and just after the edges of chunks of 64.
TEST_P(EmbeddingTest, AddsEveryRowOfAFrequentToken) {
  Values sorted;
  double entry = 0;
  for (const int run : {64, 128, 1, 62, 2, 63, 65, 300, 83})
    sorted.insert(sorted.end(), run, entry++);
  const int64_t count = std::ssize(sorted);
  const Values tokens = Tabulate(count, [&](int64_t i) { return sorted[i * 101 % count]; });
  Verify(EmbeddingTrial(tokens, 10, 12, dtype()));
}

TEST_P(EmbeddingTest, AnIndexOutsideTheTableGivesNanAndNoGradient) {
  Values tokens(200, -1);
  tokens.insert(tokens.end(), 200, 4);
  tokens.insert(tokens.end(), {3, 0, -2147483648.0, 2147483647, 3});
  Verify(EmbeddingTrial(tokens, 4, 8, dtype()));
}

TEST_P(EmbeddingTest, AnotherRanksEntryGivesZerosAndOneThatNoRankHasNan) {
  const Values indices = {-3, -2, -1, 0, 3, 4, 8, 9};
  for (const int64_t width : {7, 16}) {
    const Array table = RandomArray({4, width}, dtype(), 1);
    const Values rows = Tabulate(8 * width, [&](int64_t i) -> double {
      const auto index = static_cast<int64_t>(indices[i / width]);
      if (index == -3 || index == 9) return NAN;
      return index == 0 || index == 3 ? table[index * width + i % width] : 0;
    });
    Verify([&](Bench& bench) {
      const Tensor out = bench.Blank({8, width}, dtype());
      Launch(kernels::EmbeddingForward{.indices = bench.Put(IntegerArray(indices)),
                                       .table = bench.Put(table),
                                       .out = out,
                                       .entries_before = 2,
                                       .entries_after = 5});
      bench.Expect("out", out, rows, kExact);
    });
  }
}

TEST_P(EmbeddingTest, TakesALargeBatch) {
  Verify(EmbeddingTrial(RandomTokens(16500, 4000), 4000, 4, dtype()));
}

}  // namespace
}  // namespace tessera::testing
