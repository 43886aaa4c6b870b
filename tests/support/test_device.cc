#include "tessera/tests/support/test_device.h"

#include <cstdlib>
#include <string_view>

#include "tessera/tensor/cpu/backend.h"
#include "tessera/tensor/cuda/backend.h"

namespace tessera::testing {

DeviceKind TestDeviceKind() {
  const char* name = std::getenv("TESSERA_TEST_DEVICE");
  return name != nullptr && std::string_view(name) == "cuda" ? DeviceKind::kCuda : DeviceKind::kCpu;
}

std::unique_ptr<Backend> NewTestBackend() {
  constexpr int kThreads = 2;
  if (TestDeviceKind() == DeviceKind::kCpu) return std::make_unique<cpu::CpuBackend>(kThreads);
  const auto gpus = cuda::FindGpus();
  TESSERA_CHECK(gpus.ok(), gpus.status().message());
  auto backend = cuda::OpenGpu(gpus->front(), kThreads);
  TESSERA_CHECK(backend.ok(), backend.status().message());
  return *std::move(backend);
}

void DeviceTest::TearDown() {
  device_->compute().Synchronize("the test has ended");
  checker_->ThrowPendingRace();
  EXPECT_EQ(device_->memory().live_bytes, 0);
}

}  // namespace tessera::testing
