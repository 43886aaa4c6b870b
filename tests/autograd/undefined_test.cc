// Every op names an argument that is undefined.
#include "gmock/gmock.h"
#include "tessera/tests/autograd/general_ops.h"

namespace tessera::testing {
namespace {

class UndefinedArgument : public GeneralOps {
 protected:
  // Calls an op once for each of its arguments, with that one undefined.
  void Expect(const char* op, const std::vector<const char*>& names,
              const std::function<void(Given)>& call) {
    for (size_t i = 0; i < names.size(); ++i) {
      std::vector<Variable> arguments(names.size(), Counting({1, 1}, kInt32));
      arguments[i] = {};
      EXPECT_EQ(ErrorOf([&] { call(arguments); }),
                absl::StrCat(op, " was given an undefined tensor as `", names[i], "`"));
    }
  }
};

// The arguments after `op` are those that follow its tensors.
#define EXPECT_X(op, ...) \
  Expect(#op, {"x"}, [](Given in) { ops::op(in[0] __VA_OPT__(, ) __VA_ARGS__); })
#define EXPECT_TWO(op, first, second) \
  Expect(#op, {first, second}, [](Given in) { ops::op(in[0], in[1]); })

TEST_F(UndefinedArgument, OfAFunction) {
  EXPECT_X(Abs);
  EXPECT_X(Sign);
  EXPECT_X(Exp);
  EXPECT_X(Log);
  EXPECT_X(Sqrt);
  EXPECT_X(Rsqrt);
  EXPECT_X(Sin);
  EXPECT_X(Cos);
  EXPECT_X(Tanh);
  EXPECT_X(Sigmoid);
  EXPECT_X(Relu);
  EXPECT_X(Silu);
  EXPECT_X(Erf);
  EXPECT_X(Softplus);
  EXPECT_X(Gelu);
  EXPECT_X(ExactGelu);
  EXPECT_X(LogicalNot);
  EXPECT_X(Add, 2);
  EXPECT_X(Sub, 2);
  EXPECT_X(Mul, 2);
  EXPECT_X(Div, 2);
  EXPECT_X(Pow, 2);
  EXPECT_X(Ge, 2);
  EXPECT_X(Clamp, 0, 1);
  EXPECT_X(Dropout, 0.5F);
}

TEST_F(UndefinedArgument, OfABinaryOp) {
  EXPECT_TWO(Add, "x", "y");
  EXPECT_TWO(Sub, "x", "y");
  EXPECT_TWO(Mul, "x", "y");
  EXPECT_TWO(Div, "x", "y");
  EXPECT_TWO(Maximum, "x", "y");
  EXPECT_TWO(Minimum, "x", "y");
  EXPECT_TWO(Eq, "x", "y");
  EXPECT_TWO(Ne, "x", "y");
  EXPECT_TWO(Lt, "x", "y");
  EXPECT_TWO(Le, "x", "y");
  EXPECT_TWO(Gt, "x", "y");
  EXPECT_TWO(Ge, "x", "y");
  EXPECT_TWO(LogicalAnd, "x", "y");
  EXPECT_TWO(LogicalOr, "x", "y");
  EXPECT_TWO(Matmul, "x", "y");
  EXPECT_TWO(SwiGlu, "gate", "up");
  EXPECT_TWO(GeGlu, "gate", "up");
  EXPECT_TWO(ExactGeGlu, "gate", "up");
  Expect("Where", {"condition", "x", "y"}, [](Given in) { ops::Where(in[0], in[1], in[2]); });
  Expect("Assign", {"tensor", "value"}, [](Given in) { ops::Assign(in[0].tensor(), in[1]); });
}

TEST_F(UndefinedArgument, OfAnOpOnShapes) {
  EXPECT_X(Reshape, {-1});
  EXPECT_X(Reshape, Shape{1});
  EXPECT_X(Unsqueeze, 0);
  EXPECT_X(Expand, {-1});
  EXPECT_X(Expand, Shape{1});
  EXPECT_X(Permute, {0});
  EXPECT_X(Transpose, 0, 1);
  EXPECT_X(Narrow, 0, 0, 1);
  EXPECT_X(Slice, 0, 0, 1);
  EXPECT_X(Split, 1, 0);
  EXPECT_X(Split, {1}, 0);
  EXPECT_X(Pad, {1, 1});
  EXPECT_X(Pad, {1, 1}, ops::PadMode::kReflect);
  EXPECT_X(Tril);
  EXPECT_X(Triu);
  Expect("Cat", {"parts[0]", "parts[1]"}, [](Given in) { ops::Cat(in, 0); });
  Expect("Stack", {"parts[0]", "parts[1]"}, [](Given in) { ops::Stack(in, 0); });
}

TEST_F(UndefinedArgument, OfAnOpAlongADimension) {
  EXPECT_X(Sum);
  EXPECT_X(Mean);
  EXPECT_X(Sum, 0);
  EXPECT_X(Mean, 0);
  EXPECT_X(Max, 0);
  EXPECT_X(Min, 0);
  EXPECT_X(Argmax, 0);
  EXPECT_X(Cumsum, 0);
  EXPECT_X(Softmax, 0);
  EXPECT_X(LogSoftmax, 0);
  EXPECT_X(Sort, 0);
  EXPECT_X(Argsort, 0);
  EXPECT_X(TopK, 0);
  Expect("Gather", {"x", "indices"}, [](Given in) { ops::Gather(in[0], 0, in[1]); });
  Expect("IndexSelect", {"x", "indices"}, [](Given in) { ops::IndexSelect(in[0], 0, in[1]); });
  Expect("ScatterAdd", {"x", "indices", "source"},
         [](Given in) { ops::ScatterAdd(in[0], 0, in[1], in[2]); });
}

TEST_F(UndefinedArgument, OfALayerOrALoss) {
  EXPECT_TWO(Linear, "x", "weight");
  EXPECT_TWO(MseLoss, "prediction", "target");
  Expect("Embedding", {"indices", "table"},
         [](Given in) { ops::Embedding(in[0].tensor(), in[1]); });
  Expect("Norm", {"x"}, [](Given in) { ops::AddNorm(in[0], {}, {}, {}, {}); });
  Expect("Rope", {"x", "table"}, [](Given in) { ops::Rope(in[0], in[1].tensor()); });
  Expect("CausalAttention", {"packed"}, [](Given in) { ops::CausalAttention(in[0], {}); });
  Expect("CausalAttention", {"query", "key", "value"},
         [](Given in) { ops::CausalAttention(in[0], in[1], in[2], {}); });
  Expect("ScaledDotProductAttention", {"query", "key", "value"},
         [](Given in) { ops::ScaledDotProductAttention(in[0], in[1], in[2]); });
  Expect("CrossEntropy", {"logits", "targets"},
         [](Given in) { ops::CrossEntropy(in[0], in[1].tensor()); });
  Expect("LinearCrossEntropy", {"hidden", "weight", "targets"},
         [](Given in) { ops::LinearCrossEntropy(in[0], in[1], in[2].tensor()); });
}

#undef EXPECT_X
#undef EXPECT_TWO

}  // namespace
}  // namespace tessera::testing
