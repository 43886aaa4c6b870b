#include "tessera/collectives/collective_log.h"

#include "gmock/gmock.h"
#include "tessera/collectives/communicator.h"
#include "tessera/tests/support/test_device.h"

namespace tessera::testing {
namespace {

// Asks, from within a collective, what the watchdog would hear if the call never returned.
class Introspection : public Transport {
 public:
  Introspection(CollectiveLog& log, CollectiveLog::Progress& heard) : log_(log), heard_(heard) {}

  void Run(const KernelContext& /*context*/, CollectiveKind /*kind*/,
           std::span<const Transfer> /*transfers*/) override {
    heard_ = log_.TakeProgress();
  }

 private:
  CollectiveLog& log_;
  CollectiveLog::Progress& heard_;
};

using CollectiveLogTest = DeviceTest;

TEST_F(CollectiveLogTest, KnowsACollectiveBeforeItsTransportIsCalled) {
  CollectiveLog log;
  CollectiveLog::Progress heard;
  const auto pair = internal::NewCommunicator(device().compute(), 0, 2,
                                              std::make_unique<Introspection>(log, heard), &log);
  const Tensor values = Tensor::Full(device(), {1}, kFloat32, 0);
  pair->AllReduce("a test", {&values, 1});
  device().compute().Synchronize("the transport has been called");
  EXPECT_THAT(heard.issued, ::testing::ElementsAre(::testing::HasSubstr("all-reduce of a test")));
  EXPECT_EQ(log.TakeProgress().waiting_in, -1);
}

}  // namespace
}  // namespace tessera::testing
