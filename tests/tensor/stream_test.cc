#include "tessera/tensor/stream.h"

#include "gmock/gmock.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/support/gate.h"
#include "tessera/tests/support/test_device.h"
#include "tessera/tests/support/values.h"

namespace tessera::testing {
namespace {

using ::testing::Each;
using StreamTest = DeviceTest;

struct Explode {
  static constexpr const char* kName = "Explode";
  TESSERA_OPERANDS()
  static void RunOnCpu(const KernelContext& /*context*/) { Throw("exploded"); }
};

TEST(CpuStreamTest, RunsAsynchronouslyToTheCallerAndOtherStreams) {
  const auto device = Device::Cpu();
  Stream side(*device, "side", StreamRole::kCommunication);
  Gate gate(side);
  const Event held = side.Record();
  EXPECT_THAT(ToFloats(Tensor::Full(*device, {3}, kFloat32, 2)), Each(2));
  EXPECT_FALSE(held.Done());
  gate.Open();
  held.Synchronize("test");
  EXPECT_TRUE(held.Done());
}

TEST(CpuStreamTest, AWaitHoldsLaterWorkBack) {
  const auto device = Device::Cpu();
  Stream side(*device, "side", StreamRole::kCommunication);
  const Tensor tensor = Tensor::Full(*device, {3}, kFloat32, 1);
  side.Wait(device->compute().Record(), "test");
  Gate gate(side);
  Launch(side, kernels::Fill{.out = tensor, .value = 2});
  device->compute().Wait(side.Record(), "test");
  EXPECT_FALSE(device->compute().Record().Done());
  gate.Open();
  EXPECT_THAT(ToFloats(tensor), Each(2));
}

TEST(CpuStreamTest, TheFirstErrorReachesLaterWaitersOnAnyStream) {
  const auto device = Device::Cpu();
  Stream side(*device, "side", StreamRole::kCommunication);
  const Event before = side.Record();
  Launch(side, Explode{});
  device->compute().Wait(side.Record(), "test");
  EXPECT_EQ(ErrorOf([&] { device->compute().Synchronize("test"); }), "exploded");
  EXPECT_NO_THROW(before.Synchronize("test"));
}

TEST(CpuStreamTest, AHostThatRunsFarAheadLosesNoWork) {
  const auto device = Device::Cpu();
  const Tensor tensor = Tensor::Empty(*device, {1}, kFloat32);
  for (int i = 1; i <= 40000; ++i) {
    Launch(kernels::Fill{.out = tensor, .value = static_cast<float>(i)});
  }
  EXPECT_THAT(ToFloats(tensor), Each(40000));
}

TEST_F(StreamTest, OrdersWorkBetweenDeviceAndHostInBothDirections) {
  Device& host = device().host();
  const Tensor source = Tensor::Full(device(), {1000}, kFloat32, 3);
  const Tensor staged = Tensor::Empty(host, {1000}, kFloat32);
  const Tensor copied = Tensor::Empty(host, {1000}, kFloat32);
  const Tensor result = Tensor::EmptyLike(source);
  Launch(device().compute(), kernels::Copy{.source = source, .destination = staged});
  host.compute().Wait(device().compute().Record(), "test");
  Launch(kernels::Copy{.source = staged, .destination = copied});
  device().compute().Wait(host.compute().Record(), "test");
  Launch(device().compute(), kernels::Copy{.source = copied, .destination = result});
  EXPECT_THAT(ToFloats(result), Each(3));
}

TEST_F(StreamTest, AnEventOutlivesItsStream) {
  const Event event = Stream(device(), "brief", StreamRole::kCommunication).Record();
  device().compute().Wait(event, "test");
  event.Synchronize("test");
  EXPECT_TRUE(event.Done());
}

}  // namespace
}  // namespace tessera::testing
