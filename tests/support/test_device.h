// The device that a suite runs on. One suite serves the CPU, the emulated GPU and real hardware.
#pragma once

#include <memory>

#include "gtest/gtest.h"
#include "tessera/tensor/backend.h"
#include "tessera/tensor/device.h"
#include "tessera/tensor/stream_checker.h"

namespace tessera::testing {

// CUDA if the environment has TESSERA_TEST_DEVICE=cuda, and otherwise the CPU.
DeviceKind TestDeviceKind();

// Throws if that kind of device is not there.
std::unique_ptr<Backend> NewTestBackend();

// Gives each test a fresh device under the race checker, and fails it if it leaks memory there.
class DeviceTest : public ::testing::Test {
 protected:
  void TearDown() override;

  Device& device() { return *device_; }

 private:
  std::shared_ptr<StreamChecker> checker_ = std::make_shared<StreamChecker>();
  std::shared_ptr<Device> device_ =
      internal::CreateDevice(NewTestBackend(), {.observer = checker_});
};

}  // namespace tessera::testing
