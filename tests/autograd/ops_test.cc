#include <complex>

#include "gmock/gmock.h"
#include "tessera/autograd/gradient_check.h"
#include "tessera/autograd/layers/linear.h"
#include "tessera/autograd/layers/norm.h"
#include "tessera/autograd/layers/output_head.h"
#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/activation.h"
#include "tessera/autograd/ops/attention.h"
#include "tessera/autograd/ops/cross_entropy.h"
#include "tessera/autograd/ops/dropout.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/embedding.h"
#include "tessera/autograd/ops/linear.h"
#include "tessera/autograd/ops/norm.h"
#include "tessera/autograd/ops/reduce.h"
#include "tessera/autograd/ops/rope.h"
#include "tessera/autograd/ops/view.h"
#include "tessera/autograd/random_scope.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/support/test_device.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Arguments = const std::vector<Variable>&;

class OpGradient : public DeviceTest {
 protected:
  absl::Status Check(const std::vector<Shape>& shapes, const Differentiable& function) {
    std::vector<Tensor> inputs;
    inputs.reserve(shapes.size());
    for (const Shape& shape : shapes)
      inputs.push_back(RandomTensor(device(), shape, inputs.size()));
    return CheckGradients(function, inputs);
  }
  void Expect(const std::vector<Shape>& shapes, const Differentiable& function) {
    EXPECT_EQ(Check(shapes, function), absl::OkStatus());
  }
  static std::vector<float> Read(const Variable& x) {
    return ToFloats(ops::Cast(x, kFloat32).tensor());
  }
  Tensor Integers(const std::vector<int32_t>& values, const Shape& shape) {
    return FromIntegers(device(), values, shape);
  }
};

TEST_F(OpGradient, TheCheckerCatchesARuleThatIsOnePercentOff) {
  const absl::Status status = Check({{3}}, [](Arguments in) {
    return Record("Wrong", in[0].tensor(), {&in.front()},
                  [](Gradients& g) { g.Give(0, ops::Mul(g.Take(), 1.01F).tensor()); });
  });
  EXPECT_THAT(std::string(status.message()), HasSubstr("element 0 of input 0"));
}

TEST_F(OpGradient, AddAndMultiply) {
  for (const Shape& second : {Shape{2, 3, 4}, Shape{3, 4}, Shape{4}, Shape{}}) {
    Expect({{2, 3, 4}, second}, [](Arguments in) { return ops::Add(in[0], in[1]); });
    Expect({{2, 3, 4}, second}, [](Arguments in) { return ops::Mul(in[0], in[1]); });
  }
}

TEST_F(OpGradient, OneVariableInSeveralPlaces) {
  Expect({{5}}, [](Arguments in) {
    const Variable y = ops::Mul(in[0], 3);
    return ops::Add(ops::Add(y, y), ops::Mul(y, ops::Add(y, in[0])));
  });
}

TEST_F(OpGradient, ScaleAndSum) {
  Expect({{3, 5}}, [](Arguments in) { return ops::Sum(ops::Mul(in[0], -1.5F)); });
}

TEST_F(OpGradient, Cast) {
  // These values and their shifts are all exact in bf16.
  const Tensor x = FromFloats(device(), std::vector{0.5F, -0.25F, 1.0F}, {3});
  const auto there_and_back = [](Arguments in) {
    return ops::Cast(ops::Cast(in[0], kBFloat16), kFloat32);
  };
  EXPECT_EQ(CheckGradients(there_and_back, {x}, {.tolerance = 1.0 / 256}), absl::OkStatus());
}

TEST_F(OpGradient, ReshapeAndNarrow) {
  Expect({{4, 3}}, [](Arguments in) {
    return ops::Mul(ops::Narrow(ops::Reshape(in[0], {6, 2}), 0, 1, 3),
                    ops::Reshape(ops::Narrow(in[0], 0, 0, 2), {3, 2}));
  });
}

TEST_F(OpGradient, Linear) {
  Expect({{2, 3, 4}, {5, 4}}, [](Arguments in) { return ops::Linear(in[0], in[1]); });
  Expect({{3, 4}, {5, 4}, {5}}, [](Arguments in) { return ops::Linear(in[0], in[1], in[2]); });
  Expect({{3, 4}, {4, 5}, {5}}, [](Arguments in) {
    return ops::Linear(in[0], in[1], in[2], ops::WeightLayout::kInputsByOutputs);
  });
}

TEST_F(OpGradient, Activations) {
  for (const auto op : {ops::Gelu, ops::ExactGelu}) {
    Expect({{3, 5}}, [&](Arguments in) { return op(ops::Mul(in[0], 3)); });
  }
  for (const auto op : {ops::SwiGlu, ops::GeGlu, ops::ExactGeGlu}) {
    Expect({{3, 5}, {3, 5}}, [&](Arguments in) { return op(ops::Mul(in[0], 3), in[1]); });
  }
}

TEST_F(OpGradient, EachGeluHasItsOwnForm) {
  const Variable x = Tensor::Full(device(), {1}, kFloat32, -2);
  const Variable up = Tensor::Full(device(), {1}, kFloat32, 10);
  EXPECT_NEAR(Read(ops::Gelu(x))[0], -0.04540231, 1e-7);
  EXPECT_NEAR(Read(ops::ExactGelu(x))[0], -0.04550026, 1e-7);
  EXPECT_NEAR(Read(ops::GeGlu(x, up))[0], -0.4540231, 1e-6);
  EXPECT_NEAR(Read(ops::ExactGeGlu(x, up))[0], -0.4550026, 1e-6);
  EXPECT_THAT(ErrorOf([&] { ops::GeGlu(x, {}); }),
              HasSubstr("GeGlu was given an undefined tensor as `up`"));
}

TEST_F(OpGradient, AGatedOutputIsNotSavedForTheNextLayer) {
  const Variable x = Variable::Leaf(RandomTensor(device(), {64, 64}, 1));
  const Variable weight = Variable::Leaf(RandomTensor(device(), {1, 64}, 2));
  for (const auto op : {ops::SwiGlu, ops::GeGlu, ops::ExactGeGlu}) {
    std::weak_ptr<Storage> output;
    const Variable y = [&] {
      const Variable active = op(x, x);
      output = active.tensor().storage();
      return ops::Linear(active, weight);
    }();
    EXPECT_TRUE(output.expired());
    Expect({{3, 5}, {3, 5}, {2, 5}},
           [&](Arguments in) { return ops::Linear(op(in[0], in[1]), in[2]); });
  }
}

TEST_F(OpGradient, Norms) {
  Expect({{3, 7}, {7}},
         [](Arguments in) { return ops::AddNorm(in[0], {}, in[1], {}, {}).normalized; });
  Expect({{3, 7}, {3, 7}, {7}, {7}}, [](Arguments in) {
    const auto [sum, normalized] = ops::AddNorm(in[0], in[1], in[2], in[3], {.centered = true});
    return ops::Mul(sum, normalized);
  });
  Expect({{3, 7}, {3, 7}, {7}},
         [](Arguments in) { return ops::AddNorm(in[0], in[1], in[2], {}, {}).sum; });
}

TEST_F(OpGradient, NormsWithAnOffsetOrNoWeight) {
  Expect({{3, 7}, {7}}, [](Arguments in) {
    return ops::AddNorm(in[0], {}, in[1], {}, {.weight_offset = 1}).normalized;
  });
  Expect({{3, 7}, {3, 7}},
         [](Arguments in) { return ops::AddNorm(in[0], in[1], {}, {}, {}).normalized; });
  Expect({{3, 7}, {7}}, [](Arguments in) {
    return ops::AddNorm(in[0], {}, {}, in[1], {.centered = true}).normalized;
  });
  const Variable x = RandomTensor(device(), {2}, 1);
  EXPECT_THAT(ErrorOf([&] { ops::AddNorm(x, {}, {}, {}, {.weight_offset = 1}); }),
              HasSubstr("weight_offset but no weight"));
}

TEST_F(OpGradient, AnRmsNormLayerMayHaveAnOffsetOrNoWeight) {
  Module model;
  RmsNorm bare(model.Child("bare"), 2, {.epsilon = 3, .has_weight = false});
  RmsNorm offset(model.Child("offset"), 2, {.epsilon = 3, .weight_offset = 1});
  ASSERT_EQ(model.Parameters().size(), 1);
  const Parameter weight = model.Parameters().front();
  const Tensor initial = Tensor::Full(device(), {2}, kFloat32, 7);
  ASSERT_EQ(weight.init().Fill(initial, 0, 0, "weight"), absl::OkStatus());
  EXPECT_THAT(ToFloats(initial), ElementsAre(0, 0));
  for (const DType dtype : {kFloat32, kBFloat16}) {
    // The mean square is 13.
    const Variable x = ops::Cast(FromFloats(device(), std::vector{1.0F, -5.0F}, {1, 2}), dtype);
    EXPECT_EQ(bare(x).dtype(), dtype);
    EXPECT_THAT(Read(bare(x)), ElementsAre(0.25, -1.25));
    internal::Bind(weight, Variable::Leaf(Tensor::Full(device(), {2}, dtype, 2)));
    EXPECT_THAT(Read(offset(x)), ElementsAre(0.75, -3.75));
  }
  internal::Bind(weight, {});
}

TEST_F(OpGradient, ScaledRopeOfPartOfEachHead) {
  const Tensor table = ops::RopeTable(device(), std::vector{1.0F, 0.1F}, 5, /*scale=*/1.5F);
  Expect({{2, 3, 14}}, [&](Arguments in) { return ops::Rope(in[0], table, 7); });
  const Variable x = RandomTensor(device(), {2, 3, 14}, 1);
  const std::vector<float> before = Read(x);
  std::vector<float> expected = before;
  for (int head = 0; head < 12; ++head) {
    for (int i = 0; i < 2; ++i) {
      const int at = 7 * head + i;
      const int position = head / 2 % 3;
      const auto turned = std::complex<double>(before[at], before[at + 2]) *
                          std::polar(1.5, position * std::pow(0.1, i));
      expected[at] = static_cast<float>(turned.real());
      expected[at + 2] = static_cast<float>(turned.imag());
    }
  }
  EXPECT_TRUE(AllClose(Read(ops::Rope(x, table, 7)), expected, 1e-6));
  EXPECT_EQ(Read(x), before);
  for (const int64_t head_dim : {-7, 2, 5}) {
    EXPECT_THAT(ErrorOf([&] { ops::Rope(x, table, head_dim); }),
                HasSubstr(absl::StrCat("heads of ", head_dim)));
  }
}

TEST_F(OpGradient, Rope) {
  const Tensor table = ops::RopeTable(device(), std::vector{1.0F, 0.1F}, 5);
  Expect({{2, 3, 8}}, [&](Arguments in) { return ops::Rope(in[0], table); });
}

TEST_F(OpGradient, Attention) {
  for (const float dropout : {0.0F, 0.25F}) {
    Expect({{1, 4, 4}, {1, 4, 2}, {1, 4, 2}}, [&](Arguments in) {
      const RandomScope random({.seed = 1});
      return ops::CausalAttention(in[0], in[1], in[2], {.head_dim = 2, .dropout = dropout});
    });
  }
  Expect({{2, 3, 6}},
         [](Arguments in) { return ops::CausalAttention(in[0], {.head_dim = 2, .scale = 2}); });
}

TEST_F(OpGradient, Embedding) {
  const Tensor indices = Integers({2, 0, 2, 4, 2, 1}, {2, 3});
  Expect({{5, 3}}, [&](Arguments in) { return ops::Embedding(indices, in[0]); });
}

TEST_F(OpGradient, Dropout) {
  Expect({{4, 6}}, [](Arguments in) {
    const RandomScope random({.seed = 1});
    return ops::Dropout(in[0], 0.5F);
  });
}

TEST_F(OpGradient, CrossEntropyInOneChunkAndInSeveral) {
  const Tensor targets = Integers({1, -1, 6, 0, 3}, {5});
  for (const int64_t chunk_rows : {0, 2}) {
    Expect({{5, 3}, {7, 3}}, [&](Arguments in) {
      return ops::LinearCrossEntropy(in[0], in[1], targets, chunk_rows).sum;
    });
  }
}

TEST_F(OpGradient, CrossEntropyWithASoftCapAndZLoss) {
  const Tensor targets = Integers({1, -1, 6, 0, 3}, {5});
  for (const ops::CrossEntropyOptions& options :
       {ops::CrossEntropyOptions{.softcap = 0.7F}, {.z_loss = 0.3F}, {2, 0.7F, 0.3F}}) {
    Expect({{5, 3}, {7, 3}}, [&](Arguments in) {
      return ops::LinearCrossEntropy(in[0], in[1], targets, options).sum;
    });
  }
  const Variable x = RandomTensor(device(), {5, 3}, 1);
  for (const float bad : {-1.0F, INFINITY, NAN}) {
    EXPECT_THAT(ErrorOf([&] { ops::LinearCrossEntropy(x, x, targets, {.softcap = bad}); }),
                HasSubstr("takes a softcap"));
    EXPECT_THAT(ErrorOf([&] { ops::LinearCrossEntropy(x, x, targets, {.z_loss = bad}); }),
                HasSubstr("positive z_loss"));
  }
}

// In bf16 the vocabulary is padded, and the padding must stay out of the log-sum-exp.
TEST_F(OpGradient, AnOutputHeadCapsItsLogitsAndAddsZLoss) {
  Module model;
  const Linear embedding(model.Child("embedding"), {.inputs = 8, .outputs = 13, .bias = false});
  OutputHead head(model.Child("head"), embedding.weight(), /*tied=*/true,
                  {.chunk_rows = 2, .softcap = 1.5F, .z_loss = 0.25F});
  const std::vector<int32_t> targets = {12, -100, 0};
  for (const DType dtype : {kFloat32, kBFloat16}) {
    // Halves in [-1, 1], whose logits are exact in bf16.
    const auto halves = [&](const Shape& shape, int seed) {
      return ops::Cast(
          (Variable(Integers(RandomIntegers(shape.elements(), 5, seed), shape)) - 2.0) / 2, dtype);
    };
    const Variable hidden = halves({3, 8}, 1);
    const Variable weight = halves({13, 8}, 2);
    const std::vector<float> logits = Read(ops::Linear(hidden, weight));
    double expected = 0;
    for (const int row : {0, 2}) {
      const auto capped = [&](int i) { return 1.5 * std::tanh(logits[13 * row + i] / 1.5); };
      double sum = 0;
      for (int i = 0; i < 13; ++i) sum += std::exp(capped(i));
      expected += std::log(sum) - capped(targets[row]) + 0.25 * std::pow(std::log(sum), 2);
    }
    internal::Bind(embedding.weight(), Variable::Leaf(weight.tensor()));
    const Loss loss = head(hidden, Integers(targets, {3}));
    EXPECT_NEAR(Read(loss.sum)[0], expected, 1e-6 * expected);
    EXPECT_THAT(ToFloats(loss.weight), ElementsAre(2));
  }
  internal::Bind(embedding.weight(), {});
}

TEST_F(OpGradient, CrossEntropyPadsAnOddVocabularyWithoutATrace) {
  const Tensor targets = Integers(RandomIntegers(24, 13, 3), {24});
  const auto run = [&](DType dtype, double factor) {
    const auto leaf = [&](const Shape& shape, int seed) {
      const Variable rounded = ops::Cast(RandomTensor(device(), shape, seed), kBFloat16);
      return Variable::Leaf(ops::Cast(rounded, dtype).tensor());
    };
    const Variable hidden = leaf({24, 8}, 1);
    const Variable weight = leaf({13, 8}, 2);
    const Variable sum = ops::LinearCrossEntropy(hidden, weight, targets, 20).sum;
    Loss{factor == 1 ? sum : sum * factor}.Backward();
    EXPECT_EQ(weight.gradient().shape(), weight.shape());
    return ToFloats(ops::Cat({ops::Reshape(sum, {1}) / 24, weight.gradient().Flatten(),
                              hidden.gradient().Flatten()},
                             0)
                        .tensor());
  };
  for (const double factor : {1.0, 0.5}) {
    EXPECT_THAT(run(kBFloat16, factor),
                ::testing::Pointwise(::testing::FloatNear(0.02F), run(kFloat32, factor)));
  }
  EXPECT_EQ(device().work().misaligned_gemms, 0);
}

TEST_F(OpGradient, CrossEntropyCountsTheTargetsThatAreNotNegative) {
  const Loss loss =
      ops::LinearCrossEntropy(Tensor::Full(device(), {3, 2}, kFloat32, 0),
                              RandomTensor(device(), {4, 2}, 1), Integers({1, -100, 3}, {3}));
  EXPECT_THAT(ToFloats(loss.weight), ElementsAre(2));
  EXPECT_FLOAT_EQ(ToFloats(loss.sum.tensor())[0], 2 * std::log(4.0F));
}

TEST_F(OpGradient, CrossEntropyNeverHoldsAllLogits) {
  // Large enough for a quarter of the logits to exceed the smallest workspace of cuBLAS.
  const Variable hidden = Variable::Leaf(RandomTensor(device(), {2048, 4}, 1));
  const Variable weight = Variable::Leaf(RandomTensor(device(), {1024, 4}, 2));
  const Tensor targets = Integers(RandomIntegers(2048, 1024, 3), {2048});
  ops::LinearCrossEntropy(hidden, weight, targets, 16).Backward();
  ops::LinearCrossEntropy(hidden, weight, targets,
                          {.chunk_rows = 16, .softcap = 30, .z_loss = 1e-4F})
      .Backward();
  const MemoryStats& memory = device().memory();
  EXPECT_LT(memory.peak(MemoryCategory::kActivation), 2048 * 1024 * sizeof(float) / 4);
  EXPECT_LT(memory.peak(MemoryCategory::kWorkspace), 2048 * 1024 * sizeof(float) / 4);
}

TEST_F(OpGradient, AShapeErrorShowsTheOpBothShapesAndTheModule) {
  const NameScope scope(MakeName("model.mlp"));
  EXPECT_THAT(
      ErrorOf([&] {
        ops::Linear(RandomTensor(device(), {2, 3}, 1), RandomTensor(device(), {5, 4}, 2));
      }),
      AllOf(HasSubstr("Linear"), HasSubstr("[2, 3]"), HasSubstr("[5, 4]"), HasSubstr("model.mlp")));
}

}  // namespace
}  // namespace tessera::testing
