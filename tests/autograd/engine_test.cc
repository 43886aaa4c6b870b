#include "gmock/gmock.h"
#include "tessera/autograd/loss.h"
#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/activation.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/reduce.h"
#include "tessera/autograd/ops/view.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/launch.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/support/test_device.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Engine : public DeviceTest {
 protected:
  Variable Ones(const char* owner = "ones") {
    return Variable::Leaf(Tensor::Full(device(), {4}, kFloat32, 1, {.owner = MakeName(owner)}));
  }
};

TEST_F(Engine, GradientsOfTwoBackwardPassesAccumulate) {
  const Variable x = Ones();
  Loss{ops::Sum(ops::Mul(x, 2))}.Backward();
  Loss{ops::Sum(ops::Mul(x, 5))}.Backward();
  EXPECT_THAT(ToFloats(x.gradient()), Each(7));
}

TEST_F(Engine, NodesRunInReverseOrderOfCreation) {
  std::vector<int> order;
  const auto note = [&](const Variable& x, int number) {
    return Record("Note", x.tensor(), {&x}, [&order, number](Gradients& g) {
      order.push_back(number);
      g.Give(0, g.Take());
    });
  };
  const Variable x = Ones();
  const Variable first = note(x, 1);
  const Variable second = note(x, 2);
  Loss{ops::Sum(ops::Add(second, note(first, 3)))}.Backward();
  EXPECT_THAT(order, ElementsAre(3, 2, 1));
}

TEST_F(Engine, BackwardDropsWhatWasSavedThoughTheGraphLives) {
  const Variable x = Ones();
  const int64_t one_tensor = device().memory().live_bytes;
  const Loss loss{ops::Sum(ops::Gelu(ops::Gelu(ops::Gelu(x))))};
  loss.Backward();
  EXPECT_EQ(device().memory().live_bytes, 3 * one_tensor);  // x, its gradient and the loss.
  EXPECT_THAT(ErrorOf([&] { loss.Backward(); }), HasSubstr("run forward again"));
}

TEST_F(Engine, AnActivationsOutputIsRecomputedRatherThanSaved) {
  const Variable x = Ones();
  const Variable weight = Ones();
  const int64_t two_tensors = device().memory().live_bytes;
  const Loss loss{ops::Sum(ops::SwiGlu(x, x) * weight)};
  EXPECT_EQ(device().memory().live_bytes, two_tensors * 3 / 2);
  loss.Backward();
  EXPECT_EQ(ToFloats(weight.gradient()), ToFloats(ops::SwiGlu(x, x).tensor()));
}

TEST_F(Engine, AVeryLongChainNeedsNoRecursion) {
  const Variable x = Ones();
  Variable y = x;
  for (int i = 0; i < 100'000; ++i) y = ops::Reshape(y, {i % 2 + 1, 4 / (i % 2 + 1)});
  Loss{ops::Sum(y)}.Backward();
  EXPECT_THAT(ToFloats(x.gradient()), Each(1));
}

TEST_F(Engine, ASavedTensorThatWasReleasedIsNamed) {
  const Variable x = Ones("the weight");
  const Loss loss{ops::Sum(ops::Gelu(x))};
  x.tensor().storage()->Release();
  EXPECT_THAT(ErrorOf([&] { loss.Backward(); }),
              AllOf(HasSubstr("the weight"), HasSubstr("released")));
}

TEST_F(Engine, ASavedTensorThatWasOverwrittenIsNamed) {
  const Variable x = Ones("the weight");
  const Loss loss{ops::Sum(ops::Gelu(x))};
  Launch(kernels::Fill{.out = x.tensor()});
  EXPECT_THAT(ErrorOf([&] { loss.Backward(); }),
              AllOf(HasSubstr("the weight"), HasSubstr("overwritten")));
}

TEST_F(Engine, NoGradAndDetachBuildNoGraph) {
  const Variable x = Ones();
  EXPECT_FALSE(ops::Gelu(x.Detach()).requires_gradient());
  const NoGrad no_grad;
  EXPECT_THAT(ErrorOf([&] { Loss{ops::Sum(x)}.Backward(); }), HasSubstr("NoGrad"));
}

TEST_F(Engine, ALossMustBeOneNumber) {
  EXPECT_THAT(ErrorOf([&] { Loss{Ones()}.Backward(); }), HasSubstr("one element, not fp32[4]"));
}

}  // namespace
}  // namespace tessera::testing
