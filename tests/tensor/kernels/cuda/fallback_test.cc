// Only the emulator can take a library away, or make it wrong.
#include "gmock/gmock.h"
#include "tessera/autograd/loss.h"
#include "tessera/autograd/ops/attention.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/autograd/ops/linear.h"
#include "tessera/autograd/ops/reduce.h"
#include "tessera/tensor/backend.h"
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

struct Outcome {
  std::vector<float> gradient;
  std::set<std::string> notes;
  std::string warnings;
  int64_t peak_bytes = 0;
  emulator::CallCounts calls;  // Of the second run, when everything has been checked.
};

struct Features {
  int64_t window = 0;
  float softcap = 0;
  bool has_documents = false;
};

Outcome ProjectAndAttend(const std::string& faults, DeviceOptions options = {},
                         Features features = {}) {
  const emulator::ScopedFaults injected(faults);
  const auto device = internal::CreateDevice(NewTestBackend(), std::move(options));
  const auto random = [&](const Shape& shape, int seed) {
    return ops::Cast(RandomTensor(*device, shape, seed), kBFloat16).tensor();
  };
  ops::AttentionOptions attention{
      .head_dim = 8, .window = features.window, .softcap = features.softcap};
  if (features.has_documents) {
    attention.documents = FromIntegers(*device, RandomIntegers(48, 2, 5), {2, 24});
  }
  Outcome outcome;
  ::testing::internal::CaptureStderr();
  for (int run = 0; run < 2; ++run) {
    emulator::ResetCallCounts();
    const Variable x = Variable::Leaf(random({2, 24, 8}, 1));
    const Variable qkv = ops::Linear(x, random({48, 8}, 2), random({48}, 3));
    Loss{ops::Sum(ops::CausalAttention(qkv, attention) * random({2, 24, 16}, 4))}.Backward();
    outcome.gradient = ToFloats(x.gradient());
  }
  outcome.warnings = ::testing::internal::GetCapturedStderr();
  outcome.calls = emulator::CountCalls();
  outcome.notes = internal::BackendOf(*device).DescribeKernels();
  outcome.peak_bytes = device->memory().peak_bytes;
  return outcome;
}

// Expects the right gradient in the same memory.
Outcome Under(const std::string& faults, Features features = {}) {
  const Outcome healthy = ProjectAndAttend("", {}, features);
  Outcome outcome = ProjectAndAttend(faults, {}, features);
  EXPECT_THAT(outcome.gradient,
              ::testing::Pointwise(::testing::FloatNear(0.05F), healthy.gradient));
  EXPECT_EQ(outcome.peak_bytes, healthy.peak_bytes);
  return outcome;
}

TEST(FallbackTest, HealthyLibrariesAreUsedWithoutAWarning) {
  const Outcome outcome = ProjectAndAttend("");
  EXPECT_THAT(outcome.notes, ElementsAre(HasSubstr("attention is fused, by cuDNN 9")));
  EXPECT_EQ(outcome.warnings, "");
  EXPECT_EQ(outcome.calls.fused_attentions, 2);
  EXPECT_EQ(outcome.calls.cublaslt_gemms, 2);
  EXPECT_EQ(outcome.calls.gemms, 2);
}

TEST(FallbackTest, AttentionIsTiledAndSaysWhyWhereCudnnCannotDoIt) {
  for (const auto& [fault, reason] : {std::pair{"no-cudnn", "cannot load libcudnn"},
                                      {"cudnn-refuses", "cuDNN refuses its backward"},
                                      {"cudnn-greedy", "cuDNN wants 1024.00 GiB"}}) {
    const Outcome outcome = Under(fault);
    EXPECT_THAT(outcome.notes, Contains(AllOf(HasSubstr("tiled"), HasSubstr(reason))));
    EXPECT_EQ(outcome.calls.fused_attentions, 0);
  }
}

TEST(FallbackTest, WrongAttentionIsNeverUsed) {
  for (const char* fault : {"wrong-attention-forward", "wrong-attention-backward"}) {
    const Outcome outcome = Under(fault);
    EXPECT_THAT(outcome.warnings, HasSubstr("warning: cuDNN's attention failed its check"));
    EXPECT_EQ(std::ranges::count(outcome.warnings, '\n'), 1);
    EXPECT_EQ(outcome.calls.fused_attentions, 0);
  }
}

TEST(FallbackTest, AWindowASoftCapAndDocumentsAreFusedAndNamed) {
  const Features all{.window = 5, .softcap = 1, .has_documents = true};
  const auto named = HasSubstr("(sliding window, soft-capping, packed documents)");
  const Outcome outcome = Under("", all);
  EXPECT_THAT(outcome.notes, ElementsAre(AllOf(HasSubstr("is fused"), named)));
  EXPECT_EQ(outcome.calls.fused_attentions, 2);
  EXPECT_THAT(Under("no-cudnn", all).notes, ElementsAre(AllOf(HasSubstr("is tiled"), named)));
}

TEST(FallbackTest, TheFirstUseCheckNoticesAMissingSoftCapOrDocumentMask) {
  for (const Features& features : {Features{.softcap = 50}, Features{.has_documents = true}}) {
    const Outcome outcome = Under("cudnn-ignores-modifiers", features);
    EXPECT_THAT(outcome.warnings, HasSubstr("warning: cuDNN's attention failed its check"));
    EXPECT_EQ(outcome.calls.fused_attentions, 0);
  }
}

TEST(FallbackTest, AWrongCublasLtIsNeverUsed) {
  const Outcome outcome = Under("wrong-cublaslt");
  EXPECT_THAT(outcome.warnings, HasSubstr("warning: cuBLASLt failed its check"));
  EXPECT_EQ(outcome.calls.cublaslt_gemms, 0);
  EXPECT_EQ(outcome.calls.fused_attentions, 2);
}

TEST(FallbackTest, CublasTakesWhatCublasLtHasNoAlgorithmFor) {
  const Outcome outcome = Under("no-cublaslt-algorithm");
  EXPECT_EQ(outcome.warnings, "");
  EXPECT_EQ(outcome.calls.gemms - outcome.calls.cublaslt_gemms, 2);
}

TEST(FallbackTest, TheAllocatorUsesSegmentsWithoutVirtualMemory) { Under("no-virtual-memory"); }

TEST(FallbackTest, UsesOneRoundWhereCudnnFitsTheWorkspace) {
  const auto device = internal::CreateDevice(NewTestBackend());
  const auto backward_calls = [&](int64_t batch, int64_t length) {
    for (int run = 0; run < 2; ++run) {
      const Variable qkv = Variable::Leaf(Tensor::Full(*device, {batch, length, 24}, kBFloat16, 1));
      const Loss loss{ops::Sum(ops::CausalAttention(qkv, {.head_dim = 8}))};
      emulator::ResetCallCounts();
      loss.Backward();
    }
    return emulator::CountCalls().fused_attentions;
  };
  EXPECT_EQ(backward_calls(1024, 2), 1);
  EXPECT_EQ(backward_calls(4096, 2), 8);
}

TEST(FallbackTest, ManyShapesGetOneWarning) {
  const auto device = internal::CreateDevice(NewTestBackend());
  ::testing::internal::CaptureStderr();
  for (int64_t length = 2; length < 40; ++length) {
    ops::CausalAttention(Tensor::Full(*device, {1, length, 24}, kBFloat16, 1), {.head_dim = 8});
  }
  const std::string warnings = ::testing::internal::GetCapturedStderr();
  EXPECT_THAT(warnings, HasSubstr("TESSERA_NO_CUDNN"));
  EXPECT_EQ(std::ranges::count(warnings, '\n'), 1);
}

TEST(FallbackTest, OnlyANondeterministicDeviceVariesItsBits) {
  EXPECT_EQ(ProjectAndAttend("").gradient, ProjectAndAttend("").gradient);
  EXPECT_NE(ProjectAndAttend("", {.nondeterministic = true}).gradient,
            ProjectAndAttend("", {.nondeterministic = true}).gradient);
}

}  // namespace
}  // namespace tessera::testing
