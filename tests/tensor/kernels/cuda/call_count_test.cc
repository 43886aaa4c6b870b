// Only the emulator can count calls into the runtime.
#include "tessera/tensor/kernels/attention.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/kernels/cross_entropy.h"
#include "tessera/tensor/kernels/embedding.h"
#include "tessera/tensor/kernels/gemm.h"
#include "tessera/tensor/kernels/norm.h"
#include "tessera/tensor/kernels/optimizer.h"
#include "tessera/tensor/kernels/reduce.h"
#include "tessera/tensor/launch.h"
#include "tessera/tests/emulator/emulator.h"
#include "tessera/tests/support/test_device.h"

namespace tessera::testing {
namespace {

class CallCountTest : public DeviceTest {
 protected:
  Tensor Ones(const Shape& shape, DType dtype = kFloat32) {
    return Tensor::Full(device(), shape, dtype, 1);
  }

  kernels::AdamWUpdate UpdateOf(int shards) {
    kernels::AdamWUpdate update{Hold(Ones({StepDecision::kWords}, kInt64)),
                                Hold(Ones({1}, kInt64))};
    for (int i = 0; i < shards; ++i) {
      update.items.push_back({Hold(Ones({9})), Hold(Ones({9})), Hold(Ones({9})), Hold(Ones({9}))});
    }
    return update;
  }

  // The kernels that need a workspace, a library or a table from the host.
  void LaunchDemandingKernels() {
    const auto x = [&] { return Ones({2, 8, 16}); };
    const kernels::AttentionProblem problem{2, 8, 8, 2, 2, 8};
    Launch(kernels::Gemm{x(), x(), Ones({16}), x(), 16, 16, 16});
    for (const DType dtype : {kFloat32, kBFloat16}) {
      const auto y = [&] { return Ones({2, 8, 16}, dtype); };
      Launch(kernels::AttentionForward{y(), y(), y(), y(), Ones({2, 2, 8}), problem});
      Launch(kernels::AttentionBackward{y(), y(), y(), y(), Ones({2, 2, 8}), y(), y(), y(), y(),
                                        problem});
    }
    Launch(kernels::NormBackward{x(), Ones({16}), Ones({16, 2}), x(), {}, x(), Ones({16})});
    Launch(kernels::EmbeddingBackward{Ones({16}, kInt32), x(), x()});
    Launch(kernels::CrossEntropy{x(), Ones({16}, kInt32), Ones({16, 2}), 16, true});
    Launch(kernels::SumRows{Ones({600, 16}), Ones({16})});
    Launch(kernels::SumInOrder{{{x(), Ones({16})}}});
    Launch(kernels::AddSquares{{x(), x()}, Ones({kernels::ExactSum::kWords}, kInt64)});
    Launch(kernels::StoreIntegers{{1, 2}, Ones({2}, kInt64)});
    Launch(UpdateOf(3));
    held_.clear();
  }

  void TearDown() override {
    held_.clear();
    DeviceTest::TearDown();
  }

 private:
  Tensor Hold(const Tensor& tensor) { return held_.emplace_back(tensor); }

  std::vector<Tensor> held_;
};

TEST_F(CallCountTest, OnceWarmNoKernelAllocatesWaitsOrCopiesPageableMemory) {
  LaunchDemandingKernels();
  emulator::ResetCallCounts();
  LaunchDemandingKernels();
  const emulator::CallCounts calls = emulator::CountCalls();
  EXPECT_GT(calls.kernel_launches, 0);
  EXPECT_EQ(calls.cublaslt_gemms, 1);
  EXPECT_EQ(calls.fused_attentions, 2);
  EXPECT_EQ(calls.device_allocations + calls.device_frees, 0);
  EXPECT_EQ(calls.pinned_allocations + calls.pinned_frees, 0);
  EXPECT_EQ(calls.device_synchronizes + calls.waits + calls.polls, 0);
  EXPECT_EQ(calls.pageable_copies, 0);
}

TEST_F(CallCountTest, TheHostSleepsWhileItWaitsForAnEventOrATimestamp) {
  emulator::ResetCallCounts();
  device().compute().Synchronize("the test counts this wait");
  device().compute().TakeStamp()();
  EXPECT_GE(emulator::CountCalls().waits, 2);
  EXPECT_EQ(emulator::CountCalls().spinning_waits, 0);
}

TEST_F(CallCountTest, OneLaunchUpdatesFiftyShards) {
  const kernels::AdamWUpdate update = UpdateOf(50);
  emulator::ResetCallCounts();
  Launch(update);
  EXPECT_EQ(emulator::CountCalls().kernel_launches, 1);
}

}  // namespace
}  // namespace tessera::testing
