// The subset of NVML that Tessera uses. The library comes with the driver, but not every toolkit
// has its header. Each function returns 0 on success.
#pragma once

#include <cstdint>

extern "C" {

struct NvmlDevice;

struct NvmlProcess {
  unsigned pid;         // As the host sees it, which a container may not.
  uint64_t used_bytes;  // All ones if the driver does not know.
  unsigned gpu_instance;
  unsigned compute_instance;
};

int nvmlInit_v2();
int nvmlShutdown();
int nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, NvmlDevice** device);
// `count` is the capacity of `processes` on entry, and the number of processes on return. Fails if
// the capacity is too small.
int nvmlDeviceGetComputeRunningProcesses_v3(NvmlDevice* device, unsigned* count,
                                            NvmlProcess* processes);

}  // extern "C"
