// Only the emulator can take cuDNN's convolution away, or make it wrong.
#include "gmock/gmock.h"
#include "tessera/autograd/loss.h"
#include "tessera/autograd/ops/attention.h"
#include "tessera/autograd/ops/convolution.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/reduce.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/emulator/emulator.h"
#include "tessera/tests/support/test_device.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

struct Convolved {
  std::vector<float> gradients;
  std::set<std::string> notes;
  std::string warnings;
  int64_t peak_bytes = 0;
  emulator::CallCounts calls;  // Of the second run, when everything has been checked.
};

Convolved ConvolveTwice(const std::string& faults, DType dtype = kFloat32) {
  const emulator::ScopedFaults injected(faults);
  const auto device = internal::CreateDevice(NewTestBackend());
  const Variable x = Variable::Leaf(RandomTensor(*device, {2, 3, 6, 6}, 1, dtype));
  const Variable weight = Variable::Leaf(RandomTensor(*device, {4, 3, 3, 3}, 2, dtype));
  Convolved outcome;
  ::testing::internal::CaptureStderr();
  for (int run = 0; run < 2; ++run) {
    emulator::ResetCallCounts();
    const Variable y = ops::Conv2d(x, weight, {}, {.padding = 1});
    Loss{ops::Sum(y * y)}.Backward();
  }
  outcome.warnings = ::testing::internal::GetCapturedStderr();
  outcome.calls = emulator::CountCalls();
  for (const Variable& leaf : {x, weight}) {
    std::ranges::copy(ToFloats(leaf.gradient()), std::back_inserter(outcome.gradients));
  }
  outcome.notes = internal::BackendOf(*device).DescribeKernels();
  outcome.peak_bytes = device->memory().peak_bytes;
  return outcome;
}

// Expects the right gradients in the same memory, from im2col.
Convolved ConvolveWithout(const std::string& faults) {
  const Convolved healthy = ConvolveTwice("");
  Convolved outcome = ConvolveTwice(faults);
  EXPECT_TRUE(AllClose(outcome.gradients, healthy.gradients, 1e-5));
  EXPECT_EQ(outcome.peak_bytes, healthy.peak_bytes);
  EXPECT_EQ(outcome.calls.cudnn_convolutions, 0);
  EXPECT_EQ(outcome.calls.gemms, 3);
  return outcome;
}

TEST(ConvolutionFallbackTest, CudnnTakesEveryPassButTheWeightGradientFromBFloat16) {
  for (const DType dtype : {kFloat32, kBFloat16}) {
    const Convolved outcome = ConvolveTwice("", dtype);
    EXPECT_THAT(outcome.notes, ElementsAre(HasSubstr("convolution is by cuDNN 9")));
    EXPECT_EQ(outcome.warnings, "");
    EXPECT_EQ(outcome.calls.cudnn_convolutions, dtype == kFloat32 ? 3 : 2);
    EXPECT_EQ(outcome.calls.gemms, dtype == kFloat32 ? 0 : 1);
    EXPECT_EQ(outcome.calls.waits, 0);
  }
}

TEST(ConvolutionFallbackTest, Im2colTakesOverAndSaysWhy) {
  for (const auto& [fault, reason] : {std::pair{"no-cudnn", "cannot load libcudnn"},
                                      {"cudnn-refuses", "cuDNN refuses its input gradient"},
                                      {"cudnn-greedy", "no engine fits the workspace"}}) {
    const Convolved outcome = ConvolveWithout(fault);
    EXPECT_THAT(outcome.notes, Contains(AllOf(HasSubstr("by im2col"), HasSubstr(reason))));
    EXPECT_EQ(outcome.warnings, "");
  }
}

TEST(ConvolutionFallbackTest, AWrongConvolutionIsNeverUsed) {
  const Convolved outcome = ConvolveWithout("wrong-convolution");
  EXPECT_THAT(outcome.warnings, HasSubstr("warning: cuDNN's convolution failed its check"));
  EXPECT_EQ(std::ranges::count(outcome.warnings, '\n'), 1);
}

TEST(ConvolutionFallbackTest, WrongAttentionLeavesConvolutionToCudnn) {
  const emulator::ScopedFaults injected("wrong-attention-forward");
  const auto device = internal::CreateDevice(NewTestBackend());
  const Tensor x = Tensor::Full(*device, {1, 4, 24}, kBFloat16, 1);
  ::testing::internal::CaptureStderr();
  ops::CausalAttention(ops::Conv1d(x, Tensor::Full(*device, {4, 4, 1}, kBFloat16, 1)),
                       {.head_dim = 8});
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("attention failed its check"));
  EXPECT_THAT(internal::BackendOf(*device).DescribeKernels(),
              ElementsAre(HasSubstr("attention is tiled"), HasSubstr("convolution is by cuDNN")));
}

}  // namespace
}  // namespace tessera::testing
