#include "tessera/collectives/collective_log.h"

#include "gmock/gmock.h"
#include "tessera/collectives/communicator.h"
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
  EXPECT_THAT(progress.issued,
              ::testing::ElementsAre(::testing::HasSubstr("all-reduce of a test")));
  EXPECT_EQ(log.TakeProgress().waiting_in, -1);
}

}  // namespace
}  // namespace tessera::testing
