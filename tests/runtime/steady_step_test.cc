// Only the emulator can count calls into CUDA's runtime.
#include "gtest/gtest.h"
#include "tessera/models/open_model.h"
#include "tessera/runtime/data/token_data.h"
#include "tessera/runtime/train/loop.h"
#include "tessera/tests/emulator/emulator.h"
#include "tessera/tests/support/job.h"

namespace tessera::testing {
namespace {

TEST(SteadyStep, AllocatesNothingAndWaitsOnce) {
  const ModelSource source = OpenModel(TESSERA_FIXTURES "/llama").value();
  const Task task{
      .model = [&](const auto&) { return source.build(); },
      .data = OpenTokens({TESSERA_FIXTURES "/text.txt"}, {8, source.vocabulary}).value()};
  for (const ShardingOptions& sharding : {ShardingOptions{.compute_dtype = kBFloat16},
                                          {.zero_stage = 1},
                                          {.reproducible = true},
                                          {.offload = Offload::kOptimizer}}) {
    const Recipe recipe{
        .schedule = {.steps = 8}, .batch = 5, .recompute = true, .sharding = sharding};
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
