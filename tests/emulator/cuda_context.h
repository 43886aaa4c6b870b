// What the CUDA runtime keeps for each host thread, and the mapping from its handles to the
// scheduler.
#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include "tessera/tests/emulator/fault.h"
#include "tessera/tests/emulator/scheduler.h"

namespace tessera::emulator {

// Faults in a host callback. Every call that takes a stream or touches a GPU comes through here.
void CheckCaller();

// Never returns, and neither does any later `CheckCaller`, as if the driver's lock stayed held.
[[noreturn]] void HangDriver();

int CurrentGpu();

// The name by which CUDA and NVML both know a GPU.
std::string PciBusId(int gpu);

// Faults on the default streams.
Stream& StreamOf(cudaStream_t handle);

// Keeps `error` for `cudaGetLastError`, and returns it.
cudaError_t Remember(cudaError_t error);

template <typename... Parts>
cudaError_t Fail(cudaError_t error, const Parts&... parts) {
  return Remember(Refuse(error, parts...));
}

}  // namespace tessera::emulator
