#include "tessera/tensor/cuda/nvml.h"

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <iostream>

#include "tessera/tensor/arithmetic.h"
#include "tessera/tests/emulator/tests/fixture.h"

namespace tessera::emulator {
namespace {

using NvmlTest = EmulatorTest;

std::vector<NvmlProcess> ProcessesOn(int gpu) {
  std::array<char, 13> bus_id;
  Ok(cudaDeviceGetPCIBusId(bus_id.data(), bus_id.size(), gpu));
  Ok(nvmlInit_v2());
  NvmlDevice* device = nullptr;
  Ok(nvmlDeviceGetHandleByPciBusId_v2(bus_id.data(), &device));
  unsigned count = 0;
  EXPECT_NE(nvmlDeviceGetComputeRunningProcesses_v3(device, &count, nullptr), 0);
  std::vector<NvmlProcess> processes(count);
  Ok(nvmlDeviceGetComputeRunningProcesses_v3(device, &count, processes.data()));
  Ok(nvmlShutdown());
  EXPECT_NE(nvmlDeviceGetComputeRunningProcesses_v3(device, &count, processes.data()), 0);
  return processes;
}

TEST_F(NvmlTest, ListsThisProcessWithItsAllocationsOnEachGpu) {
  Fresh(100);
  const NvmlProcess process = ProcessesOn(0).at(0);
  EXPECT_EQ(process.pid, getpid());
  EXPECT_EQ(process.used_bytes, 400);
  EXPECT_EQ(ProcessesOn(1).at(0).used_bytes, 0);
  const ScopedFaults faults("hidden-pid");
  EXPECT_NE(ProcessesOn(0).at(0).pid, getpid());
}

// In a process of its own, as the settings are read once.
TEST(OutsideMemoryTest, TheContextAndOtherProcessesTakeTheirShare) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto report = [] {
    setenv("TESSERA_EMULATOR_MEMORY_MIB", "100", /*replace=*/1);
    setenv("TESSERA_EMULATOR_CONTEXT_MIB", "30", /*replace=*/1);
    setenv("TESSERA_EMULATOR_OTHERS_MIB", "60", /*replace=*/1);
    void* memory = nullptr;
    Ok(cudaMalloc(&memory, kMiB));
    size_t free = 0;
    size_t total = 0;
    Ok(cudaMemGetInfo(&free, &total));
    for (const NvmlProcess& process : ProcessesOn(0)) {
      const bool own = process.pid == static_cast<unsigned>(getpid());
      std::cerr << (own ? "own " : "other ") << process.used_bytes / kMiB << ", ";
    }
    std::cerr << "free " << free / kMiB;
    std::_Exit(cudaMalloc(&memory, free + 1));
  };
  EXPECT_EXIT(report(), ::testing::ExitedWithCode(cudaErrorMemoryAllocation),
              "other 60, own 31, free 9");
}

}  // namespace
}  // namespace tessera::emulator
