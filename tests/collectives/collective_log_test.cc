#include "tessera/collectives/collective_log.h"

#include "gmock/gmock.h"
#include "tessera/collectives/communicator.h"
#include "tessera/tests/support/gate.h"
#include "tessera/tests/support/test_device.h"

namespace tessera::testing {
namespace {

// Asks, from within a collective, what the watchdog would see if the call never returned.
class Introspection : public Transport {
 public:
  Introspection(CollectiveLog& log, CollectiveLog::Progress& progress)
      : log_(log), progress_(progress) {}

  void Run(const KernelContext& /*context*/, CollectiveKind /*kind*/,
           std::span<const Transfer> /*transfers*/) override {
    progress_ = log_.TakeProgress();
  }

 private:
  CollectiveLog& log_;
  CollectiveLog::Progress& progress_;
};

using CollectiveLogTest = DeviceTest;

TEST_F(CollectiveLogTest, KnowsACollectiveBeforeItsTransportIsCalled) {
  CollectiveLog log;
  CollectiveLog::Progress progress;
  const auto pair = internal::NewCommunicator(device().compute(), 0, 2,
                                              std::make_unique<Introspection>(log, progress), &log);
  const Tensor values = Tensor::Full(device(), {1}, kFloat32, 0);
  pair->AllReduce("a test", {&values, 1});
  device().compute().Synchronize("the transport has been called");
  ASSERT_EQ(progress.issued.size(), 1);
  EXPECT_EQ(progress.issued[0].name, "all-reduce of a test on 2 ranks");
  EXPECT_EQ(log.TakeProgress().waiting_in, -1);
}

TEST_F(CollectiveLogTest, FindsTheUnfinishedCollectiveAmongThoseOfOtherStreams) {
  if (TestDeviceKind() != DeviceKind::kCpu) GTEST_SKIP() << "only a CPU stream can be held";
  Stream held(device(), "held", StreamRole::kCommunication);
  CollectiveLog log;
  const auto finish = [&](const char* name) {
    log.Enter({.name = name}, device().compute().Record());
    log.Leave(device().compute().Record());
    device().compute().Synchronize("it has ended");
  };
  finish("before");
  log.Enter({.name = "stuck"}, held.Record());
  held.Synchronize("it has begun");
  const Gate gate(held);
  log.Leave(held.Record());
  finish("after");
  const CollectiveLog::Progress progress = log.TakeProgress();
  EXPECT_EQ(progress.started, 3);
  EXPECT_EQ(progress.waiting_in, 1);
  EXPECT_EQ(progress.waiting_description, "stuck");
}

}  // namespace
}  // namespace tessera::testing
