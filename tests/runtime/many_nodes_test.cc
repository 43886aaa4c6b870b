// Coalescing and HSDP's own stream change no result, and need each of their waits.
#include "tessera/tests/runtime/journal.h"
#include "tessera/tests/runtime/rig.h"
#include "tessera/tests/support/test_device.h"

namespace tessera::testing {
namespace {

using ManyNodes = SeveralRanks;

TEST_F(ManyNodes, CoalescingChangesNoResult) {
  for (const Mode& mode : AllModes()) {
    const MeshOptions mesh{.replicas = mode.replicas, .coalesce_below = kMiB};
    EXPECT_TRUE(Matches({.sharding = mode.sharding}, {.mesh = mesh})) << mode.name;
  }
}

// The races that all ranks find together if they overlook one wait of `run`.
int RacesWithout(const char* wait, const std::function<void(std::shared_ptr<Journal>)>& run) {
  const auto journal = std::make_shared<Journal>();
  journal->unseen_wait = wait;
  run(journal);
  int64_t races = journal->races;
  TestWorld()->TakeLargest("races", {&races, 1});
  return static_cast<int>(races);
}

TEST_F(ManyNodes, TheAllReduceAmongReplicasNeedsItsWaits) {
  if (ranks() != 4 || TestDeviceKind() != DeviceKind::kCpu) GTEST_SKIP() << "written for 2 x 2";
  const auto run = [](std::shared_ptr<Journal> journal) {
    // Block 0 is reduced twice.
    const Route route = [](Toy& toy, const Variable& x) {
      return toy.block(0)(toy.ThroughAllBlocks(x));
    };
    Rig rig({.model = {.route = route},
             .mesh = {.mesh = {.replicas = 2}, .observer = std::move(journal)}});
    rig.Step().Wait();
  };
  EXPECT_EQ(RacesWithout("none", run), 0);
  for (const char* wait : {"the all-reduce among replicas reads what the reduce-scatter writes",
                           "a reduction adds to the result of an all-reduce"}) {
    EXPECT_GT(RacesWithout(wait, run), 0) << wait;
  }
}

TEST_F(ManyNodes, TheCoalescingBufferNeedsItsWaits) {
  const auto run = [](std::shared_ptr<Journal> journal) {
    const auto mesh =
        NewTestMesh({.mesh = {.coalesce_below = kMiB}, .observer = std::move(journal)});
    const Tensor values = Tensor::Full(mesh->device(), {2, 1024}, kFloat32, 0);
    mesh->device().compute().Synchronize("the input is written");
    for (const int64_t count : {16, 1024}) {
      Tensor::Full(mesh->device(), {4096}, kFloat32, 0);  // Its block is free again at once.
      const std::array parts = {values.Flatten().Narrow(0, count),
                                values.Flatten().Narrow(1024, count)};
      mesh->all().AllReduce("a test", parts);
    }
    Tensor::Full(mesh->device(), {16}, kFloat32, 0);
    mesh->stream().Synchronize("the values are freed");
  };
  EXPECT_EQ(RacesWithout("none", run), 0);
  for (const char* wait :
       {"a coalescing buffer is outgrown", "a coalescing buffer follows its block's last user"}) {
    EXPECT_GT(RacesWithout(wait, run), 0) << wait;
  }
}

}  // namespace
}  // namespace tessera::testing
