// NVML: which processes hold memory on a GPU.
#include "tessera/tensor/cuda/nvml.h"

#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "tessera/tests/emulator/capacity.h"
#include "tessera/tests/emulator/cuda_context.h"
#include "tessera/tests/emulator/injected_faults.h"
#include "tessera/tests/emulator/settings.h"

struct NvmlDevice {
  int gpu = 0;
};

namespace tessera::emulator {
namespace {

enum NvmlStatus {
  kNvmlSuccess = 0,
  kNvmlUninitialized = 1,
  kNvmlInvalidArgument = 2,
  kNvmlNotFound = 6,
  kNvmlInsufficientSize = 7,
  kNvmlDriverNotLoaded = 9,
};

// Above any pid that Linux gives out.
constexpr unsigned kOtherPid = (1U << 22) + 1;
constexpr unsigned kPidOutsideContainer = kOtherPid + 1;
constexpr unsigned kNoInstance = ~0U;  // The GPU is not partitioned.

std::atomic<int> nvml_users = 0;

NvmlDevice* NvmlDeviceOf(int gpu) {
  static auto* const kDevices = [] {
    auto* devices = new std::vector<NvmlDevice>;
    for (int index = 0; index < GetSettings().gpus; ++index) devices->push_back({index});
    return devices;
  }();
  return &(*kDevices)[gpu];
}

int RefuseUninitialized() { return Refuse(kNvmlUninitialized, "NVML is not initialized"); }

}  // namespace

extern "C" {

int nvmlInit_v2() {
  if (GetSettings().gpus == 0) return kNvmlDriverNotLoaded;
  ++nvml_users;
  return kNvmlSuccess;
}

int nvmlShutdown() {
  if (nvml_users == 0) return RefuseUninitialized();
  --nvml_users;
  return kNvmlSuccess;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, NvmlDevice** device) {
  if (nvml_users == 0) return RefuseUninitialized();
  if (bus_id == nullptr || device == nullptr) return kNvmlInvalidArgument;
  for (int gpu = 0; gpu < GetSettings().gpus; ++gpu) {
    if (strcasecmp(bus_id, PciBusId(gpu).c_str()) != 0) continue;
    *device = NvmlDeviceOf(gpu);
    return kNvmlSuccess;
  }
  return Refuse(kNvmlNotFound, "no GPU has the bus id '", bus_id, "'");
}

int nvmlDeviceGetComputeRunningProcesses_v3(NvmlDevice* device, unsigned* count,
                                            NvmlProcess* processes) {
  if (nvml_users == 0) return RefuseUninitialized();
  if (device == nullptr || count == nullptr) return kNvmlInvalidArgument;
  // The other process comes first, to expose code that takes the first entry for its own.
  std::vector<NvmlProcess> running;
  if (const size_t bytes = GetSettings().others_bytes; bytes > 0) {
    running.push_back({kOtherPid, bytes, kNoInstance, kNoInstance});
  }
  const unsigned pid = IsInjected(InjectedFault::kHiddenPid) ? kPidOutsideContainer : getpid();
  running.push_back({pid, ProcessBytes(device->gpu), kNoInstance, kNoInstance});

  const unsigned room = *count;
  *count = running.size();
  if (room < running.size()) return kNvmlInsufficientSize;
  if (processes == nullptr) return kNvmlInvalidArgument;
  std::ranges::copy(running, processes);
  return kNvmlSuccess;
}

}  // extern "C"
}  // namespace tessera::emulator
