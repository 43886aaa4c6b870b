// Only the emulator can count the host's waits, or make cuBLAS wrong.
#include "gmock/gmock.h"
#include "tessera/autograd/ops/elementwise.h"
#include "tessera/tensor/backend.h"
#include "tessera/tensor/cuda/experts_plan.h"
#include "tessera/tensor/kernels/experts.h"
#include "tessera/tensor/launch.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/emulator/emulator.h"
#include "tessera/tests/support/test_device.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

struct ExpertsOutcome {
  std::vector<float> gradient;
  std::set<std::string> notes;
  std::string warnings;
  int64_t peak_bytes = 0;
  emulator::CallCounts calls;  // Of the second run, when everything has been checked.
};

// Every kernel of a layer of 4 experts, forward and backward.
ExpertsOutcome RunExperts(const std::string& faults, int64_t width) {
  const emulator::ScopedFaults injected(faults);
  const auto device = internal::CreateDevice(NewTestBackend());
  const auto random = [&](const Shape& shape, int seed) {
    return ops::Cast(RandomTensor(*device, shape, seed), kBFloat16).tensor();
  };
  const auto empty = [&](const Shape& shape, DType dtype) {
    return Tensor::Empty(*device, shape, dtype);
  };
  const Tensor choices = FromIntegers(*device, RandomIntegers(100, 4, 1), {50, 2});
  const Tensor x = random({50, width}, 2);
  const Tensor weights = random({4 * width, width}, 3);
  const Tensor scores = RandomTensor(*device, {50, 2}, 4);
  const Tensor offsets = empty({5}, kInt32);
  const Tensor order = empty({100}, kInt32);
  const Tensor rows = Tensor::EmptyLike(choices);
  const Tensor sorted = empty({100, width}, kBFloat16);
  const Tensor hidden = Tensor::EmptyLike(sorted);
  const Tensor out = Tensor::EmptyLike(x);
  const Tensor scores_gradient = Tensor::EmptyLike(scores);
  const Tensor gradient = empty(weights.shape(), kFloat32);
  ExpertsOutcome outcome;
  ::testing::internal::CaptureStderr();
  for (int run = 0; run < 2; ++run) {
    emulator::ResetCallCounts();
    Launch(kernels::SortByExpert{choices, offsets, order, rows});
    Launch(kernels::GatherChoices{x, order, {}, sorted, /*slots=*/2});
    Launch(kernels::GroupedGemm{sorted, weights, offsets, hidden});
    Launch(kernels::CombineChoices{hidden, rows, scores, out});
    Launch(kernels::CombineChoicesBackward{hidden, rows, scores, x, hidden, scores_gradient});
    Launch(kernels::GroupedWeightGradient{sorted, hidden, offsets, gradient});
    Launch(kernels::GroupedGemm{hidden, weights, offsets, sorted, /*input_gradient=*/true});
  }
  outcome.calls = emulator::CountCalls();
  outcome.warnings = ::testing::internal::GetCapturedStderr();
  outcome.gradient = ToFloats(gradient);
  outcome.notes = internal::BackendOf(*device).DescribeKernels();
  outcome.peak_bytes = device->memory().peak_bytes;
  return outcome;
}

TEST(GroupedGemmPathTest, WithSmallAlignedExpertsTheHostNeverWaits) {
  const ExpertsOutcome outcome = RunExperts("", 16);
  EXPECT_THAT(outcome.notes, ElementsAre(HasSubstr("offsets on the GPU")));
  EXPECT_EQ(outcome.warnings, "");
  const emulator::CallCounts& calls = outcome.calls;
  EXPECT_EQ(calls.gemms, 4);
  EXPECT_EQ(calls.misaligned_gemms, 0);
  EXPECT_EQ(calls.device_synchronizes + calls.waits + calls.polls + calls.pageable_copies, 0);
  EXPECT_EQ(calls.device_allocations + calls.pinned_allocations, 0);
}

TEST(GroupedGemmPathTest, WithAnOddWidthTheHostWaitsOnceForEachGemm) {
  const ExpertsOutcome outcome = RunExperts("", 12);
  EXPECT_THAT(outcome.notes, ElementsAre(HasSubstr("the host waits: rows are not")));
  EXPECT_EQ(outcome.warnings, "");
  EXPECT_EQ(outcome.calls.gemms, 3 * 4);
  EXPECT_EQ(outcome.calls.pageable_copies, 3);
}

TEST(GroupedGemmPathTest, ABatchedGemmThatIsWrongOrRefusedIsNeverUsed) {
  const ExpertsOutcome healthy = RunExperts("", 16);
  for (const auto& [fault, warning] : {std::pair{"wrong-batched-gemm", "failed its check"},
                                       {"batched-gemm-refuses", "could not be checked"}}) {
    const ExpertsOutcome outcome = RunExperts(fault, 16);
    EXPECT_THAT(outcome.warnings, HasSubstr(warning));
    EXPECT_EQ(std::ranges::count(outcome.warnings, '\n'), 1);
    EXPECT_THAT(outcome.notes, ElementsAre(HasSubstr("expert by expert")));
    EXPECT_THAT(outcome.gradient,
                ::testing::Pointwise(::testing::FloatNear(1e-4F), healthy.gradient));
    EXPECT_EQ(outcome.peak_bytes, healthy.peak_bytes);
  }
}

TEST(GroupedGemmPathTest, QwensExpertsAreBatchedAndMixtralsAreNot) {
  using cuda::GroupedKind;
  for (const GroupedKind kind : {GroupedKind::kForward, GroupedKind::kWeightGradient}) {
    const cuda::GroupedProblem qwen{kind, kBFloat16, 128, 4096 * 8, 2048, 768};
    EXPECT_EQ(cuda::WhyNotBatched(qwen), "");
    EXPECT_LT(cuda::GroupedGemmPlan(qwen).bytes(), 640 * kMiB);
    const cuda::GroupedProblem mixtral{kind, kBFloat16, 8, 4096 * 2, 4096, 14336};
    EXPECT_NE(cuda::WhyNotBatched(mixtral), "");
    EXPECT_EQ(cuda::GroupedGemmPlan(mixtral).bytes(), 32 * kMiB);
  }
}

}  // namespace
}  // namespace tessera::testing
