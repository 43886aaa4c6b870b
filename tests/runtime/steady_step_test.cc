// Only the emulator can count calls into CUDA's runtime.
#include <chrono>
#include <thread>

#include "gtest/gtest.h"
#include "tessera/models/open_model.h"
#include "tessera/runtime/data/token_data.h"
#include "tessera/runtime/train/loop.h"
#include "tessera/tensor/cuda/context.h"
#include "tessera/tensor/launch.h"
#include "tessera/tests/emulator/emulator.h"
#include "tessera/tests/support/job.h"

namespace tessera::testing {
namespace {

Task TaskOf(const std::string& fixture) {
  const ModelSource source = OpenModel(TESSERA_FIXTURES "/" + fixture).value();
  return {.model = [source](const auto&) { return source.build(); },
          .data = OpenTokens({TESSERA_FIXTURES "/text.txt"}, {8, source.vocabulary}).value()};
}

struct SlowKernel {
  static constexpr std::chrono::milliseconds kDuration{200};

  Out unused;
  void RunOnCuda(const KernelContext& context) const {
    cudaLaunchHostFunc(
        cuda::StreamOf(context), [](void*) { std::this_thread::sleep_for(kDuration); }, nullptr);
  }
  void RunOnCpu(const KernelContext& /*context*/) const {}
  TESSERA_OPERANDS(unused)
  static constexpr const char* kName = "SlowKernel";
};

// With so short a queue, the host has finished queueing a step only when most of it has run, and
// then sees the end of the last step right after that of the one before.
TEST(SteadyStep, NoStepSeemsShorterThanItsKernelsThoughTheHostBlocksInLaunches) {
  const emulator::ScopedSchedule schedule({.queue_depth = 4});
  const Task task = TaskOf("llama-aligned");
  const auto trainer =
      Trainer::Create(NewTestMesh(), task, {.schedule = {.steps = 3}, .batch = 2}).value();
  trainer->on_phase = [&](std::string_view phase) {
    if (phase == "forward") Launch(trainer->mesh().device().compute(), SlowKernel{});
  };
  const auto check = [](const StepMetrics& metrics) {
    EXPECT_GE(std::chrono::duration<double>(metrics.step_s), SlowKernel::kDuration)
        << "step " << metrics.step;
    return absl::OkStatus();
  };
  EXPECT_EQ(RunLoop(*trainer, {.report = check}).value().steps_done, 3);
}

TEST(SteadyStep, AllocatesNothingAndWaitsOnce) {
  const Task task = TaskOf("llama-aligned");
  for (const ShardingOptions& sharding : {ShardingOptions{.compute_dtype = kBFloat16},
                                          {.zero_stage = 1},
                                          {.reproducible = true},
                                          {.offload = Offload::kOptimizer}}) {
    const Recipe recipe{
        .schedule = {.steps = 8},
        .batch = 5,
        .activations = {.recompute = Recompute::kFull, .offload = sharding.zero_stage == 1},
        .sharding = sharding};
    const auto trainer = Trainer::Create(NewTestMesh(), task, recipe).value();
    int counted = 0;
    const auto count_calls = [&](const StepMetrics& metrics) {
      const emulator::CallCounts calls = emulator::CountCalls();
      emulator::ResetCallCounts();
      if (metrics.step < 4 || metrics.step == 8) return absl::OkStatus();
      ++counted;
      EXPECT_GT(calls.kernel_launches, 0);
      EXPECT_EQ(calls.device_allocations + calls.device_frees, 0);
      EXPECT_EQ(calls.pinned_allocations + calls.pinned_frees, 0);
      EXPECT_EQ(calls.device_synchronizes + calls.pageable_copies, 0);
      EXPECT_EQ(calls.waits + calls.polls, 1);
      return absl::OkStatus();
    };
    EXPECT_EQ(RunLoop(*trainer, {.report = count_calls}).status(), absl::OkStatus());
    EXPECT_EQ(counted, 4);
  }
}

}  // namespace
}  // namespace tessera::testing
