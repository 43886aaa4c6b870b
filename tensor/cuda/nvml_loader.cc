// The functions of nvml.h, each forwarding to the driver's library.
#include "tessera/tensor/cuda/nvml.h"
#include "tessera/tensor/cuda/shared_library.h"

namespace {

const tessera::cuda::SharedLibrary& Nvml() {
  static const tessera::cuda::SharedLibrary library("libnvidia-ml.so.1", "/usr/lib64");
  return library;
}

}  // namespace

extern "C" {

int nvmlInit_v2() { TESSERA_FORWARD(Nvml(), int); }

int nvmlShutdown() { TESSERA_FORWARD(Nvml(), int); }

int nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, NvmlDevice** device) {
  TESSERA_FORWARD(Nvml(), int, bus_id, device);
}

int nvmlDeviceGetComputeRunningProcesses_v3(NvmlDevice* device, unsigned* count,
                                            NvmlProcess* processes) {
  TESSERA_FORWARD(Nvml(), int, device, count, processes);
}

}  // extern "C"
