#include "tessera/tensor/kernels/attention.h"

#include <algorithm>
#include <cmath>

#include "tessera/tests/tensor/kernels/bench.h"

namespace tessera::testing {
namespace {

TESSERA_IN_BOTH_DTYPES(AttentionTest);

using kernels::AttentionProblem;

// Attention and its gradients by the textbook, one query at a time. The columns of a gradient that
// belong to no head stay NaN.
class PlainAttention {
 public:
  PlainAttention(const AttentionProblem& p, const Array& query, const Array& key,
                 const Array& value, const Array& incoming, Values document_starts)
      : output(incoming.values.size()),
        log_sum_exp(p.batch * p.heads * p.length),
        query_gradient(Cleared(query, p.query_column, p.heads * p.head_dim)),
        key_gradient(Cleared(key, p.key_column, p.key_value_heads * p.head_dim)),
        value_gradient(Cleared(value, p.value_column, p.key_value_heads * p.head_dim)),
        document_starts_(std::move(document_starts)) {
    for (int64_t i = 0; i < std::ssize(log_sum_exp); ++i) Attend(p, query, key, value, incoming, i);
  }

  Values output, log_sum_exp, query_gradient, key_gradient, value_gradient;

 private:
  static Values Cleared(const Array& like, int64_t first, int64_t count) {
    return Tabulate(like.shape.elements(), [&](int64_t i) {
      const int64_t column = i % like.shape.columns();
      return column >= first && column < first + count ? 0 : NAN;
    });
  }

  bool Sees(const AttentionProblem& p, int64_t sample, int64_t position, int64_t key) const {
    const int64_t distance = position + p.key_length - p.length - key;
    if (p.causal && (distance < 0 || (p.window > 0 && distance >= p.window))) return false;
    return document_starts_.empty() || distance == 0 ||
           key >= document_starts_[sample * p.length + position];
  }

  void Attend(const AttentionProblem& p, const Array& query, const Array& key, const Array& value,
              const Array& incoming, int64_t row) {
    const int64_t position = row % p.length;
    const int64_t head = row / p.length % p.heads;
    const int64_t sample = row / p.length / p.heads;
    const auto start = [&](const Array& array, int64_t column, int64_t of_head, int64_t at) {
      return (sample * array.shape[1] + at) * array.shape.columns() + column + of_head * p.head_dim;
    };
    const int64_t q = start(query, p.query_column, head, position);
    const int64_t o = start(incoming, 0, head, position);
    const auto k = [&](int64_t j) { return start(key, p.key_column, head / p.group(), j); };
    const auto v = [&](int64_t j) { return start(value, p.value_column, head / p.group(), j); };
    const auto dot = [&](const Array& a, int64_t a_start, const Array& b, int64_t b_start) {
      double sum = 0;
      for (int64_t d = 0; d < p.head_dim; ++d) sum += a[a_start + d] * b[b_start + d];
      return sum;
    };

    const kernels::DropoutMask whole{p.dropout.probability, p.dropout.key, p.dropout.first_sample};
    const int64_t whole_length = std::max(p.dropout_length, p.length);
    const uint64_t row_key =
        whole.RowKey(sample, p.dropout.first_row + head * whole_length + position);
    Values scores(p.key_length);
    Values powers(p.key_length);
    Values kept(p.key_length);
    Values slopes(p.key_length);
    double sum = 0;
    double weighted_slopes = 0;
    for (int64_t j = 0; j < p.key_length; ++j) {
      if (!Sees(p, sample, position, j)) continue;
      scores[j] = p.scale * dot(query, q, key, k(j));
      powers[j] =
          std::exp(p.softcap > 0 ? p.softcap * std::tanh(scores[j] / p.softcap) : scores[j]);
      kept[j] = whole.Factor(row_key, p.dropout.first_column + j);
      slopes[j] = kept[j] * dot(incoming, o, value, v(j));
      sum += powers[j];
      weighted_slopes += powers[j] * slopes[j];
    }
    log_sum_exp[row] = std::log(sum);
    for (int64_t j = 0; j < p.key_length; ++j) {
      if (powers[j] == 0) continue;
      const double probability = powers[j] / sum;
      const double cap_slope = p.softcap > 0 ? std::pow(std::cosh(scores[j] / p.softcap), -2) : 1;
      const double score_gradient =
          probability * (slopes[j] - weighted_slopes / sum) * cap_slope * p.scale;
      for (int64_t d = 0, k_j = k(j), v_j = v(j); d < p.head_dim; ++d) {
        output[o + d] += probability * kept[j] * value[v_j + d];
        value_gradient[v_j + d] += probability * kept[j] * incoming[o + d];
        query_gradient[q + d] += score_gradient * key[k_j + d];
        key_gradient[k_j + d] += score_gradient * query[q + d];
      }
    }
  }

  Values document_starts_;
};

// With `shared_width`, query, key and value are columns of one tensor that wide.
std::function<void(Bench&)> AttentionTrial(const AttentionProblem& p, DType dtype,
                                           int64_t shared_width = 0,
                                           const Values& document_starts = {}) {
  const bool shared = shared_width > 0;
  const auto shape = [&](int64_t heads) { return Shape{p.batch, p.length, heads * p.head_dim}; };
  const Shape key_shape = shape(p.key_value_heads).With(1, p.key_length);
  const Array query =
      RandomArray(shared ? Shape{p.batch, p.length, shared_width} : shape(p.heads), dtype, 1, 2);
  const Array key = shared ? query : RandomArray(key_shape, dtype, 2, 2);
  const Array value = shared ? query : RandomArray(key_shape, dtype, 3, 2);
  const Array incoming = RandomArray(shape(p.heads), dtype, 4);
  const PlainAttention plain(p, query, key, value, incoming, document_starts);
  // In bf16 the saved output is rounded, and on CUDA so are the operands of the second GEMMs.
  const Tolerance tolerance{.share = dtype == kBFloat16 ? 0x1p-7 : 5e-6, .scale = 1};

  return [=](Bench& bench) {
    const Tensor queries = bench.Put(query);
    const Tensor keys = shared ? queries : bench.Put(key);
    const Tensor values = shared ? queries : bench.Put(value);
    const Tensor output = bench.Blank(incoming.shape, dtype);
    const Tensor log_sum_exp = bench.Blank({p.batch, p.heads, p.length}, kFloat32);
    const Tensor starts = bench.PutIf(!document_starts.empty(), IntegerArray(document_starts));
    Launch(kernels::AttentionForward{queries, keys, values, output, log_sum_exp, p, starts});
    bench.Expect("output", output, plain.output, tolerance);
    bench.Expect("log_sum_exp", log_sum_exp, plain.log_sum_exp, kFewOperations);

    const Tensor query_gradient = bench.Blank(query.shape, dtype);
    const Tensor key_gradient = bench.Blank(key.shape, dtype);
    const Tensor value_gradient = bench.Blank(value.shape, dtype);
    // What forward saved comes from the reference, so that all devices get the very same inputs.
    Launch(kernels::AttentionBackward{
        queries, keys, values, bench.Put({output.shape(), dtype, plain.output}),
        bench.Put({log_sum_exp.shape(), kFloat32, plain.log_sum_exp}), bench.Put(incoming),
        query_gradient, key_gradient, value_gradient, p, starts});
    bench.Expect("query_gradient", query_gradient, plain.query_gradient, tolerance);
    bench.Expect("key_gradient", key_gradient, plain.key_gradient, tolerance);
    bench.Expect("value_gradient", value_gradient, plain.value_gradient, tolerance);
  };
}

AttentionProblem ProblemOf(int64_t batch, int64_t length, int64_t heads, int64_t key_value_heads,
                           int64_t head_dim) {
  return {batch,    length, length, heads, key_value_heads,
          head_dim, 0,      0,      0,     1 / std::sqrt(static_cast<float>(head_dim))};
}

TEST_P(AttentionTest, SmallAndOddShapes) {
  for (const AttentionProblem& p :
       {ProblemOf(0, 4, 2, 1, 8), ProblemOf(2, 0, 2, 1, 8), ProblemOf(1, 1, 1, 1, 1),
        ProblemOf(2, 5, 2, 2, 8), ProblemOf(3, 13, 6, 2, 5), ProblemOf(1, 16, 3, 1, 72)}) {
    SCOPED_TRACE(absl::StrCat("batch ", p.batch, ", length ", p.length));
    Verify(AttentionTrial(p, dtype()));
  }
}

TEST_P(AttentionTest, CrossesTiles) { Verify(AttentionTrial(ProblemOf(2, 133, 4, 2, 8), dtype())); }

TEST_P(AttentionTest, CrossesTheTallerTilesOfALongSequence) {
  Verify(AttentionTrial(ProblemOf(1, 1031, 1, 1, 4), dtype()));
}

TEST_P(AttentionTest, TakesMoreHeadsThanOneRoundHolds) {
  AttentionProblem p = ProblemOf(1367, 2, 3, 3, 2);
  p.dropout = {.probability = 0.25F, .key = 3};
  Verify(AttentionTrial(p, dtype()));
}

TEST_P(AttentionTest, ReadsAndWritesOnlyItsColumnsOfOneTensor) {
  for (const auto& [first, width] : {std::pair{0, 64}, {3, 72}, {8, 75}}) {
    SCOPED_TRACE(first);
    AttentionProblem p = ProblemOf(2, 6, 4, 2, 8);
    p.query_column = first;
    p.key_column = first + 32;
    p.value_column = first + 48;
    Verify(AttentionTrial(p, dtype(), width));
  }
}

TEST_P(AttentionTest, UsesTheSameDropoutMaskInForwardAndBackward) {
  AttentionProblem p = ProblemOf(2, 130, 2, 1, 8);
  p.dropout = {.probability = 0.3F, .key = 7, .first_sample = 5};
  Verify(AttentionTrial(p, dtype()));
}

TEST_P(AttentionTest, AChunkOfASequenceGetsItsPartOfTheWholeDropoutMask) {
  AttentionProblem p = ProblemOf(2, 9, 2, 1, 8);
  p.key_length = 18;
  p.dropout_length = 36;
  p.dropout = {.probability = 0.3F, .key = 7, .first_row = 2 * 36 + 18, .first_column = 9};
  Verify(AttentionTrial(p, dtype()));
}

TEST_P(AttentionTest, TakesFewerQueriesThanKeys) {
  for (const auto& [length, key_length] : {std::pair{1, 9}, {5, 6}, {130, 301}}) {
    AttentionProblem p = ProblemOf(2, length, 2, 1, 8);
    p.key_length = key_length;
    Verify(AttentionTrial(p, dtype()));
  }
}

TEST_P(AttentionTest, SeesAllKeysUnlessCausal) {
  for (const auto& [length, key_length] : {std::pair{3, 1}, {7, 7}, {5, 140}, {133, 21}}) {
    AttentionProblem p = ProblemOf(2, length, 2, 1, 8);
    p.key_length = key_length;
    p.causal = false;
    Verify(AttentionTrial(p, dtype()));
  }
}

TEST_P(AttentionTest, SeesOnlyItsWindow) {
  for (const auto& [window, key_length] : {std::pair{1, 140}, {13, 140}, {70, 300}, {500, 140}}) {
    SCOPED_TRACE(window);
    AttentionProblem p = ProblemOf(1, 140, 2, 1, 8);
    p.key_length = key_length;
    p.window = window;
    Verify(AttentionTrial(p, dtype()));
  }
}

TEST_P(AttentionTest, CapsItsScores) {
  AttentionProblem p = ProblemOf(2, 21, 2, 1, 8);
  p.softcap = 1.5F;
  Verify(AttentionTrial(p, dtype()));
}

TEST_P(AttentionTest, StaysWithinEachDocumentWhateverElseApplies) {
  AttentionProblem p = ProblemOf(2, 150, 2, 1, 8);
  const Values starts = Tabulate(2 * p.length, [&](int64_t i) {
    const int64_t position = i % p.length;
    return i < p.length ? position / 67 * 67 : std::min<int64_t>(position, 3);
  });
  Verify(AttentionTrial(p, dtype(), 0, starts));
  p.window = 20;
  p.softcap = 2;
  p.dropout = {.probability = 0.25F, .key = 3};
  Verify(AttentionTrial(p, dtype(), 0, starts));
}

TEST_P(AttentionTest, TakesDocumentsWithFewerQueriesThanKeys) {
  AttentionProblem p = ProblemOf(2, 70, 2, 1, 8);
  p.key_length = 201;
  const Values starts = Tabulate(2 * p.length, [](int64_t i) { return (131 + i % 70) / 50 * 50; });
  Verify(AttentionTrial(p, dtype(), 0, starts));
  p.window = 20;
  p.softcap = 2;
  Verify(AttentionTrial(p, dtype(), 0, starts));
}

TEST_P(AttentionTest, SeesItsOwnKeyAndNoneOutOfBoundsWhateverTheDocumentStartsAre) {
  AttentionProblem p = ProblemOf(2, 140, 2, 1, 8);
  const Values wild = {INT32_MIN, -1, 0, 3, 100, 139, 140, 1 << 20, INT32_MAX};
  const Values rising = Tabulate(
      2 * p.length, [&](int64_t i) { return wild[i % p.length * wild.size() / p.length]; });
  const Values shuffled =
      Tabulate(2 * p.length, [&](int64_t i) { return wild[kernels::Mix(1, i) % wild.size()]; });
  for (const int64_t window : {0, 20}) {
    p.window = window;
    Verify(AttentionTrial(p, dtype(), 0, rising));
    // Where all values are equal, every mask gives the same output.
    Verify([&](Bench& bench) {
      const Tensor query = bench.Put(RandomArray({2, 140, 16}, dtype(), 1));
      const Tensor ones = bench.Put({{2, 140, 8}, dtype(), Values(2 * 140 * 8, 1)});
      const Tensor output = bench.Blank(query.shape(), dtype());
      Launch(kernels::AttentionForward{query, ones, ones, output,
                                       bench.Blank({2, 2, 140}, kFloat32), p,
                                       bench.Put(IntegerArray(shuffled))});
      bench.Expect("output", output, Values(output.elements(), 1),
                   {.share = dtype() == kBFloat16 ? 0x1p-7 : 5e-6, .scale = 1});
    });
  }
}

TEST(AttentionProblemTest, CountsOnlyTheScoresThatAreSeen) {
  AttentionProblem p = ProblemOf(1, 4, 1, 1, 1);
  EXPECT_EQ(p.GemmFlops(), 2 * (1 + 2 + 3 + 4));
  p.key_length = 5;
  EXPECT_EQ(p.GemmFlops(), 2 * (2 + 3 + 4 + 5));
  p.window = 3;
  EXPECT_EQ(p.GemmFlops(), 2 * (2 + 3 + 3 + 3));
  p.causal = false;
  EXPECT_EQ(p.GemmFlops(), 2 * 4 * 5);
}

// Equal scores of 32,768 overflow exp unless their maximum is subtracted first.
TEST_P(AttentionTest, SurvivesLargeScores) {
  const AttentionProblem p{
      .batch = 1, .length = 2, .key_length = 2, .heads = 1, .key_value_heads = 1, .head_dim = 1};
  Verify([&](Bench& bench) {
    const Tensor output = bench.Blank({1, 2, 1}, dtype());
    Launch(kernels::AttentionForward{
        bench.Put({{1, 2, 1}, dtype(), {-128, 128}}), bench.Put({{1, 2, 1}, dtype(), {256, 256}}),
        bench.Put({{1, 2, 1}, dtype(), {1, 3}}), output, bench.Blank({1, 1, 2}, kFloat32), p});
    bench.Expect("output", output, {1, 2}, kFewOperations);
  });
}

TEST_P(AttentionTest, NeedsMemoryLinearInTheLength) {
  const auto bytes = [&](int64_t length) {
    const kernels::AttentionBackward kernel{.query = Tensor::Empty(device(), {0}, dtype()),
                                            .problem = ProblemOf(1, length, 32, 8, 128)};
    return kernel.WorkspaceBytes(device().traits());
  };
  EXPECT_LE(bytes(1 << 17), 8 * bytes(1 << 14));
}

TEST_P(AttentionTest, NeedsNoMoreMemoryWithAWindow) {
  const auto bytes = [&](const AttentionProblem& p) {
    const Tensor query = Tensor::Empty(device(), {0}, dtype());
    const DeviceTraits& traits = device().traits();
    return std::pair(
        kernels::AttentionForward{.query = query, .problem = p}.WorkspaceBytes(traits),
        kernels::AttentionBackward{.query = query, .problem = p}.WorkspaceBytes(traits));
  };
  for (const int64_t batch : {1, 2, 7}) {
    for (const int64_t length : {2000, 16384, 40000, 65536, 100001, 1 << 17}) {
      for (const int64_t window : {1, 1024, 1999}) {
        for (AttentionProblem p :
             {ProblemOf(batch, length, 12, 12, 64), ProblemOf(batch, length, 8, 4, 256)}) {
          SCOPED_TRACE(absl::StrCat(batch, " x ", length, " x ", p.head_dim, ", window ", window));
          const auto [forward, backward] = bytes(p);
          p.window = window;
          EXPECT_LE(bytes(p).first, forward);
          EXPECT_LE(bytes(p).second, backward);
        }
      }
    }
  }
}

}  // namespace
}  // namespace tessera::testing
