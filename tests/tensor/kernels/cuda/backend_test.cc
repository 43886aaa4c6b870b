#include "tessera/tensor/cuda/backend.h"

#include <set>
#include <thread>

#include "gmock/gmock.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/launch.h"
#include "tessera/tensor/transfer.h"
#include "tessera/tests/support/test_device.h"

namespace tessera::testing {
namespace {

using ::testing::Each;

class CudaBackendTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (TestDeviceKind() != DeviceKind::kCuda) GTEST_SKIP() << "needs TESSERA_TEST_DEVICE=cuda";
  }

  static std::shared_ptr<Device> Open(const cuda::Gpu& gpu) {
    return internal::CreateDevice(cuda::OpenGpu(gpu, 1).value());
  }
};

TEST_F(CudaBackendTest, TellsGpusApart) {
  const std::vector<cuda::Gpu> gpus = cuda::FindGpus().value();
  std::set<std::string> uuids;
  for (const cuda::Gpu& gpu : gpus) uuids.insert(gpu.uuid);
  EXPECT_EQ(uuids.size(), gpus.size());
}

TEST_F(CudaBackendTest, RefusesAGpuThatIsNotThere) {
  EXPECT_THAT(std::string(cuda::OpenGpu({.index = 999}, 1).status().message()),
              ::testing::StartsWith("cannot open GPU 999: CUDA failed to select a GPU"));
}

TEST_F(CudaBackendTest, CarriesOnAfterRunningOutOfMemory) {
  const auto device = internal::CreateDevice(NewTestBackend());
  EXPECT_THROW(Tensor::Empty(*device, {int64_t{1} << 44}, kUInt8), OutOfMemory);
  EXPECT_THAT(ToFloats(Tensor::Full(*device, {5}, kFloat32, 2)), Each(2));
}

TEST_F(CudaBackendTest, ALargeArenaGrowsInPlaceByLargePiecesAndShrinksByThem) {
  const auto device = internal::CreateDevice(NewTestBackend(), {.memory_limit = 192 * kMiB});
  const Tensor first = Tensor::Empty(*device, {129 * kMiB}, kUInt8);
  EXPECT_EQ(device->memory().reserved_bytes, 160 * kMiB);
  const Tensor across_pieces = first.Narrow(128 * kMiB - 2, 4);
  Launch(kernels::Fill{.out = across_pieces, .value = 7});
  EXPECT_EQ(internal::BlockOf(*Tensor::Empty(*device, {40 * kMiB}, kUInt8).storage()).data,
            internal::BlockOf(*first.storage()).data + 129 * kMiB);
  EXPECT_EQ(device->memory().reserved_bytes, 192 * kMiB);
  Tensor::Empty(*device, {1}, kUInt8);
  EXPECT_EQ(device->memory().reserved_bytes, 162 * kMiB);
  EXPECT_THAT(ToIntegers(across_pieces), Each(7));
}

TEST_F(CudaBackendTest, WorkGoesToItsOwnGpuWhicheverWasUsedLast) {
  const std::vector<cuda::Gpu> gpus = cuda::FindGpus().value();
  const auto first = Open(gpus.front());
  const auto last = Open(gpus.back());
  const Tensor on_first = Tensor::Full(*first, {5}, kFloat32, 1);
  const Tensor on_last = Tensor::Full(*last, {5}, kFloat32, 2);
  Launch(kernels::Fill{.out = on_first, .value = 3});
  EXPECT_THAT(ToFloats(on_last), Each(2));
  EXPECT_THAT(ToFloats(on_first), Each(3));
}

TEST_F(CudaBackendTest, AnotherThreadCanPollAnEvent) {
  const auto device = Open(cuda::FindGpus().value().back());
  const Tensor source = Tensor::Full(*device, {1}, kFloat32, 7);
  const Tensor pinned = Tensor::Empty(device->host(), {1}, kFloat32);
  Launch(device->compute(), kernels::Copy{.source = source, .destination = pinned});
  std::thread([copied = device->compute().Record()] {
    while (!copied.Done()) std::this_thread::yield();
  }).join();
  EXPECT_EQ(*AccessOnHost<In>("test", pinned).data<float>(), 7);
}

TEST_F(CudaBackendTest, PinnedMemoryAndEventsOutliveTheirGpu) {
  auto device = internal::CreateDevice(NewTestBackend());
  const Tensor pinned = Tensor::Full(device->host(), {5}, kFloat32, 4);
  const Event event = device->compute().Record();
  device.reset();
  EXPECT_TRUE(event.Done());
  EXPECT_THAT(ToFloats(pinned), Each(4));
  EXPECT_THAT(ToFloats(Tensor::Full(pinned.device(), {kMiB}, kFloat32, 5).Narrow(0, 5)), Each(5));
}

}  // namespace
}  // namespace tessera::testing
