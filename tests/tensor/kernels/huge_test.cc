// Indices beyond 32 bits. This needs 4 GiB, so it runs only with --gtest_also_run_disabled_tests.
#include "tessera/tensor/kernels/activation.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/kernels/cross_entropy.h"
#include "tessera/tensor/kernels/elementwise.h"
#include "tessera/tensor/kernels/embedding.h"
#include "tessera/tensor/kernels/norm.h"
#include "tessera/tensor/kernels/reduce.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/tensor/kernels/bench.h"

namespace tessera::testing {
namespace {

using HugeTensorTest = KernelTest;

TEST_F(HugeTensorTest, DISABLED_TheLastElementIsRight) {
  constexpr int64_t kWidth = 16384;
  constexpr int64_t kRows = (int64_t{1} << 31) / kWidth + 3;
  const Tensor x = Tensor::Full(device(), {kRows, kWidth}, kBFloat16, 1);
  const Tensor last_row = x.Narrow(kRows - 1, 1);
  const auto last = [](const Tensor& tensor) {
    return ToFloats(tensor.Flatten().Narrow(tensor.elements() - 1, 1))[0];
  };
  const auto row_of = [&](float value) {
    return Tensor::Full(device(), {kWidth}, kBFloat16, value);
  };
  EXPECT_EQ(last(x), 1) << "Fill";

  // From here on, the last row differs from any that a wrapped index would reach.
  Launch(kernels::Fill{.out = last_row, .value = -33});
  Launch(kernels::ScaleAdd{.x = x, .addend = row_of(-1), .factor = -1, .out = x});
  EXPECT_EQ(last(x), 32) << "ScaleAdd";

  const Tensor sums = Tensor::Empty(device(), {kWidth}, kFloat32);
  Launch(kernels::SumRows{.x = x, .out = sums});
  EXPECT_EQ(last(sums), 32 - 2 * (kRows - 1)) << "SumRows";

  const Tensor found = Tensor::EmptyLike(last_row);
  Launch(kernels::EmbeddingForward{FromIntegers(device(), std::vector<int32_t>{kRows - 1}, {1}), x,
                                   found});
  EXPECT_EQ(last(found), 32) << "EmbeddingForward";

  Launch(kernels::NormForward{.x = x,
                              .weight = row_of(64),
                              .y = x,
                              .statistics = Tensor::Empty(device(), {kRows, 2}, kFloat32)});
  EXPECT_EQ(last(x), 64) << "NormForward";

  Launch(kernels::ActivationForward{x, x, x, kernels::Activation::kSwiGlu});
  EXPECT_EQ(last(x), 64 * 64) << "ActivationForward";

  const Tensor targets = Tensor::Full(device(), {kRows}, kInt32, -1);
  Launch(kernels::Fill{.out = targets.Narrow(kRows - 1, 1), .value = 0});
  Launch(kernels::CrossEntropy{x, targets, Tensor::Empty(device(), {kRows, 2}, kFloat32), kWidth,
                               true});
  EXPECT_EQ(last(x), 1.0F / kWidth) << "CrossEntropy";
}

}  // namespace
}  // namespace tessera::testing
