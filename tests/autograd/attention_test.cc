// Windows, soft caps and packed documents, against dense masked attention in doubles.
#include "tessera/autograd/ops/attention.h"

#include <cmath>
#include <numeric>

#include "gmock/gmock.h"
#include "tessera/autograd/fused.h"
#include "tessera/autograd/loss.h"
#include "tessera/autograd/ops/attend.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/reduce.h"
#include "tessera/autograd/ops/view.h"
#include "tessera/autograd/random_scope.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/support/test_device.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

struct AttentionCase {
  int64_t batch, length, heads, key_value_heads, head_dim;
  int64_t window = 0;
  float softcap = 0;
  std::vector<int32_t> documents;
  float scale = 4 / std::sqrt(static_cast<float>(head_dim));

  int64_t width() const { return (heads + 2 * key_value_heads) * head_dim; }

  bool Sees(int64_t query, int64_t key) const {  // Tokens of one sample.
    if (key > query || (window > 0 && query - key >= window)) return false;
    return documents.empty() || std::all_of(&documents[key], &documents[query],
                                            [&](int32_t id) { return id == documents[query]; });
  }
};

struct Attended {
  std::vector<float> output;
  std::vector<float> gradient;  // Of the joined query, key and value.
};

Attended AttendDensely(const AttentionCase& c, const std::vector<float>& qkv,
                       const std::vector<float>& incoming) {
  std::vector<double> output(incoming.size());
  std::vector<double> gradient(qkv.size());
  const auto dot = [&](const float* a, const float* b) {
    return std::inner_product(a, a + c.head_dim, b, 0.0, std::plus(), std::multiplies<double>());
  };
  for (int64_t row = 0; row < c.batch * c.length * c.heads; ++row) {
    const int64_t token = row / c.heads;
    const int64_t first_token = token / c.length * c.length;
    const int64_t head = row % c.heads;
    const int64_t q = token * c.width() + head * c.head_dim;
    const int64_t o = row * c.head_dim;
    const auto k = [&](int64_t j) {
      return (first_token + j) * c.width() +
             (c.heads + head * c.key_value_heads / c.heads) * c.head_dim;
    };
    const auto v = [&](int64_t j) { return k(j) + c.key_value_heads * c.head_dim; };

    std::vector<double> powers(c.length);
    std::vector<double> slopes(c.length, c.scale);
    std::vector<double> probability_gradients(c.length);
    for (int64_t j = 0; j < c.length; ++j) {
      if (!c.Sees(token, first_token + j)) continue;
      double score = c.scale * dot(&qkv[q], &qkv[k(j)]);
      if (c.softcap > 0) {
        slopes[j] /= std::pow(std::cosh(score / c.softcap), 2);
        score = c.softcap * std::tanh(score / c.softcap);
      }
      powers[j] = std::exp(score);
      probability_gradients[j] = dot(&incoming[o], &qkv[v(j)]);
    }
    const double sum = std::reduce(powers.begin(), powers.end());
    const double mean =
        std::inner_product(powers.begin(), powers.end(), probability_gradients.begin(), 0.0) / sum;
    for (int64_t j = 0; j < c.length; ++j) {
      if (powers[j] == 0) continue;
      const double probability = powers[j] / sum;
      const double product_gradient = probability * (probability_gradients[j] - mean) * slopes[j];
      for (int64_t d = 0, key = k(j), value = v(j); d < c.head_dim; ++d) {
        output[o + d] += probability * qkv[value + d];
        gradient[value + d] += probability * incoming[o + d];
        gradient[q + d] += product_gradient * qkv[key + d];
        gradient[key + d] += product_gradient * qkv[q + d];
      }
    }
  }
  return {{output.begin(), output.end()}, {gradient.begin(), gradient.end()}};
}

// Of uneven lengths, some of one token, and with ids that are neither ordered nor unique.
std::vector<int32_t> DocumentIds(int64_t tokens) {
  const std::array lengths = {3, 1, 1, 131, 40, 17};
  const std::array ids = {7, INT32_MIN, 7, INT32_MAX, -1};
  std::vector<int32_t> documents;
  for (size_t i = 0; std::ssize(documents) < tokens; ++i) {
    documents.insert(documents.end(), lengths[i % lengths.size()], ids[i % ids.size()]);
  }
  documents.resize(tokens);
  return documents;
}

class SelfAttentionLayer : public Layer<Variable(Variable, fused::SelfAttentionOptions)> {
 public:
  using Layer::Layer;

 private:
  Variable Forward(const Variable& qkv, const fused::SelfAttentionOptions& options) override {
    return fused::SelfAttention(qkv, options);
  }
};

class CausalAttentionTest : public DeviceTest {
 protected:
  Tensor DocumentsOf(const AttentionCase& c) {
    return c.documents.empty() ? Tensor()
                               : FromIntegers(device(), c.documents, {c.batch, c.length});
  }

  Variable Separate(const AttentionCase& c, const Variable& qkv) {
    const int64_t key_width = c.key_value_heads * c.head_dim;
    const auto parts = ops::Split(qkv, {c.heads * c.head_dim, key_width, key_width}, -1);
    return ops::CausalAttention(parts[0], parts[1], parts[2],
                                {c.head_dim, c.scale, 0, c.window, c.softcap, DocumentsOf(c)});
  }

  fused::SelfAttentionOptions FusedOptions(const AttentionCase& c) {
    return {.heads = c.heads,
            .key_value_heads = c.key_value_heads,
            .scale = c.scale,
            .window = c.window,
            .softcap = c.softcap,
            .documents = DocumentsOf(c)};
  }

  static Attended Run(const Tensor& qkv, const Tensor& incoming,
                      const std::function<Variable(const Variable&)>& attend) {
    const Variable leaf = Variable::Leaf(qkv);
    const Variable output = attend(leaf);
    std::vector<float> values = ToFloats(output.tensor());
    Loss{ops::Sum(output * incoming)}.Backward();
    return {std::move(values), ToFloats(leaf.gradient())};
  }

  void ExpectAsDense(const AttentionCase& c, DType dtype) {
    SCOPED_TRACE(absl::StrCat(NameOf(dtype), ", length ", c.length, ", heads of ", c.head_dim,
                              ", window ", c.window, ", softcap ", c.softcap, ", scale ", c.scale,
                              c.documents.empty() ? "" : ", documents"));
    const Tensor qkv = RandomTensor(device(), {c.batch, c.length, c.width()}, 1, dtype);
    const Tensor incoming =
        RandomTensor(device(), {c.batch, c.length, c.heads * c.head_dim}, 2, dtype);
    const Attended expected = AttendDensely(c, ToFloats(qkv), ToFloats(incoming));
    const double tolerance = dtype == kBFloat16 ? 0x1p-7 : 5e-6;
    for (const Attended& actual :
         {Run(qkv, incoming, [&](auto& x) { return Separate(c, x); }),
          Run(qkv, incoming, [&](auto& x) { return fused::SelfAttention(x, FusedOptions(c)); })}) {
      EXPECT_TRUE(AllClose(actual.output, expected.output, tolerance));
      EXPECT_TRUE(AllClose(actual.gradient, expected.gradient, tolerance));
    }
  }

  void ExpectEveryCombination(AttentionCase c, int64_t window) {
    for (int features = 0; features < 8; ++features) {
      c.window = (features & 1) != 0 ? window : 0;
      c.softcap = (features & 2) != 0 ? 1.5F : 0;
      c.documents = DocumentIds((features & 4) != 0 ? c.batch * c.length : 0);
      for (const DType dtype : {kFloat32, kBFloat16}) ExpectAsDense(c, dtype);
    }
  }
};

TEST_F(CausalAttentionTest, CombinesItsOptionsOverSeveralTilesOfGroupedHeads) {
  ExpectEveryCombination({2, 141, 2, 1, 8}, 37);
}

TEST_F(CausalAttentionTest, CombinesItsOptionsWithOddHeads) {
  ExpectEveryCombination({3, 13, 6, 2, 5}, 4);
}

TEST_F(CausalAttentionTest, CombinesItsOptionsWithHeadsOf256) {
  ExpectEveryCombination({1, 19, 2, 1, 256}, 6);
}

TEST_F(CausalAttentionTest, TakesOptionsAtTheirLimits) {
  for (const DType dtype : {kFloat32, kBFloat16}) {
    for (const int64_t window : std::initializer_list<int64_t>{1, 8, 9, INT64_MAX}) {
      ExpectAsDense({2, 9, 2, 2, 8, window}, dtype);
    }
    for (const float softcap : {1e-6F, 0.01F, 50.0F, 1e6F}) {
      ExpectAsDense({2, 9, 2, 2, 8, 0, softcap}, dtype);
    }
    for (const float scale : {0.0F, -0.5F}) {
      ExpectAsDense({2, 9, 2, 2, 8, 0, 0, {}, scale}, dtype);
      ExpectAsDense({2, 9, 2, 2, 8, 3, 1, DocumentIds(18), scale}, dtype);
    }
    ExpectAsDense({2, 1, 2, 2, 8, 1, 1, {4, 4}}, dtype);
  }
  const Variable empty = Tensor::Empty(device(), {2, 0, 24}, kFloat32);
  const Tensor no_ids = Tensor::Empty(device(), {2, 0}, kInt32);
  EXPECT_EQ(ops::CausalAttention(empty, {8, {}, 0, 3, 1, no_ids}).shape(), Shape({2, 0, 8}));
}

TEST_F(CausalAttentionTest, ADocumentStartsWhereverTheIdChanges) {
  for (const int64_t length : {1, 2, 255, 256, 257, 1500}) {
    std::vector<int32_t> ids = DocumentIds(3 * length);
    std::fill_n(ids.begin() + length, length, ids[length - 1]);
    std::vector<int64_t> expected;
    for (int64_t i = 0; i < 3 * length; ++i) {
      int64_t first = i;
      while (first % length > 0 && ids[first - 1] == ids[i]) --first;
      expected.push_back(first % length);
    }
    EXPECT_EQ(ToIntegers(ops::DocumentStarts(FromIntegers(device(), ids, {3, length}))), expected);
  }
}

TEST_F(CausalAttentionTest, RecomputeGivesTheSameBits) {
  const AttentionCase c{2, 70, 4, 2, 8, 20, 1.5F, DocumentIds(140)};
  SelfAttentionLayer layer({.name = "attention"});
  for (const float dropout : {0.0F, 0.25F}) {
    const auto run = [&](bool recompute) {
      layer.set_recompute(recompute);
      fused::SelfAttentionOptions options = FusedOptions(c);
      options.dropout = dropout;
      return Run(RandomTensor(device(), {2, 70, c.width()}, 1, kBFloat16),
                 RandomTensor(device(), {2, 70, 32}, 2, kBFloat16), [&](const Variable& x) {
                   const RandomScope random({.seed = 3});
                   return layer(x, options);
                 });
    };
    EXPECT_EQ(run(true).gradient, run(false).gradient);
  }
}

TEST_F(CausalAttentionTest, CountsTheFlopsOfItsWindow) {
  const Variable qkv = Variable::Leaf(RandomTensor(device(), {1, 50, 24}, 1));
  Loss{ops::Sum(ops::CausalAttention(qkv, {.head_dim = 8, .window = 3}))}.Backward();
  EXPECT_EQ(device().work().flops, (2 + 5) * 2 * 8 * (1 + 2 + 48 * 3));
}

TEST_F(CausalAttentionTest, BadOptionsAreNamed) {
  const Variable qkv = RandomTensor(device(), {2, 5, 24}, 1);
  const auto expect = [&](ops::AttentionOptions options, const char* cause) {
    options.head_dim = 8;
    EXPECT_THAT(ErrorOf([&] { ops::CausalAttention(qkv, options); }),
                AllOf(HasSubstr("CausalAttention"), HasSubstr(cause)));
    EXPECT_THAT(ErrorOf([&] { ops::CausalAttention(qkv, qkv, qkv, options); }), HasSubstr(cause));
  };
  expect({.window = -1}, "window of at least one key, or 0 for all, not -1");
  for (const float softcap : {-1.0F, 1e-7F, 1e7F, INFINITY, NAN}) {
    expect({.softcap = softcap}, "softcap from 1e-06 to 1e+06");
  }
  expect({.scale = NAN}, "finite scale");
  for (const Shape& shape : {Shape{2, 4}, Shape{1, 5}, Shape{10}, Shape{2, 5, 1}}) {
    expect({.documents = Tensor::Full(device(), shape, kInt32, 0)}, "`documents` as int32[2, 5]");
  }
  expect({.documents = Tensor::Full(device(), {2, 5}, kFloat32, 0)}, "`documents` as int32");
  expect({.documents = Tensor::Empty(device().host(), {2, 5}, kInt32)}, "same device");
  EXPECT_THAT(ErrorOf([&] { fused::SelfAttention(qkv, {.heads = 1, .window = -2}); }),
              HasSubstr("SelfAttention takes a window"));
}

}  // namespace
}  // namespace tessera::testing
