#include "tessera/tensor/cuda/process_memory.h"

#include <unistd.h>

#include <array>
#include <span>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "tessera/tensor/cuda/check.h"
#include "tessera/tensor/cuda/nvml.h"
#include "tessera/tensor/error.h"

namespace tessera::cuda {

std::optional<int64_t> ProcessBytes(int gpu) try {
  std::array<char, 32> bus_id{};
  Check(cudaDeviceGetPCIBusId(bus_id.data(), bus_id.size(), gpu), "describe a GPU");
  if (nvmlInit_v2() != 0) return std::nullopt;
  const absl::Cleanup shut_down = [] { nvmlShutdown(); };
  NvmlDevice* device = nullptr;
  std::array<NvmlProcess, 256> processes{};
  unsigned count = processes.size();
  if (nvmlDeviceGetHandleByPciBusId_v2(bus_id.data(), &device) != 0 ||
      nvmlDeviceGetComputeRunningProcesses_v3(device, &count, processes.data()) != 0) {
    return std::nullopt;
  }
  for (const NvmlProcess& process : std::span(processes).first(count)) {
    if (std::cmp_equal(process.pid, getpid()) && std::in_range<int64_t>(process.used_bytes)) {
      return process.used_bytes;
    }
  }
  return std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace tessera::cuda
