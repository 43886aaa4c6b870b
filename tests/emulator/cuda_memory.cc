// The CUDA runtime: allocations, copies and fills.
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

#include "tessera/tests/emulator/capacity.h"
#include "tessera/tests/emulator/counters.h"
#include "tessera/tests/emulator/cuda_context.h"
#include "tessera/tests/emulator/memory.h"
#include "tessera/tests/emulator/settings.h"

namespace tessera::emulator {
namespace {

bool PrefersNumaNode() {
  int mode = MPOL_DEFAULT;
  return syscall(SYS_get_mempolicy, &mode, nullptr, 0L, nullptr, 0L) == 0 && mode == MPOL_PREFERRED;
}

cudaError_t AllocateInto(void** address, size_t bytes, bool pinned) {
  int gpu = 0;
  if (const cudaError_t error = cudaGetDevice(&gpu)) return error;
  Count(pinned ? &CallCounts::pinned_allocations : &CallCounts::device_allocations);
  if (pinned && PrefersNumaNode()) Count(&CallCounts::placed_pinned_allocations);
  *address = bytes == 0 ? nullptr : Allocate(pinned ? kPinned : gpu, bytes);
  return *address == nullptr && bytes > 0 ? Remember(cudaErrorMemoryAllocation) : cudaSuccess;
}

cudaError_t SynchronizeAndFree(void* address, bool pinned) {
  CheckCaller();
  if (address == nullptr) return cudaSuccess;
  const std::optional<Place> place = Locate(address);
  if (!place || place->reserved || place->offset != 0 || (place->gpu == kPinned) != pinned) {
    return Fail(cudaErrorInvalidValue, "this address is not the start of an allocation of ",
                pinned ? "pinned" : "device", " memory");
  }
  Count(pinned ? &CallCounts::pinned_frees : &CallCounts::device_frees);
  for (int gpu = 0; gpu < GetSettings().gpus; ++gpu) {
    if (pinned || gpu == place->gpu) Scheduler::Get().SynchronizeGpu(gpu);
  }
  Free(address);
  return cudaSuccess;
}

// One side of a copy.
struct Side {
  Side(const void* address, size_t bytes, int gpu, const char* name) {
    const std::optional<Place> place = Locate(address);
    pageable = !place;
    on_device = place && place->gpu != kPinned;
    data = pageable ? static_cast<std::byte*>(const_cast<void*>(address))
                    : Resolve(address, bytes, gpu, name);
  }

  std::byte* data;
  bool pageable;
  bool on_device;
};

cudaMemcpyKind KindOf(const Side& from, const Side& to) {
  if (from.on_device) return to.on_device ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost;
  return to.on_device ? cudaMemcpyHostToDevice : cudaMemcpyHostToHost;
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return AllocateInto(address, bytes, /*pinned=*/false);
}

cudaError_t cudaMallocHost(void** address, size_t bytes) {
  return AllocateInto(address, bytes, /*pinned=*/true);
}

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  return cudaMallocHost(address, bytes);
}

cudaError_t cudaFree(void* address) { return SynchronizeAndFree(address, /*pinned=*/false); }

cudaError_t cudaFreeHost(void* address) { return SynchronizeAndFree(address, /*pinned=*/true); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = GetSettings().memory_bytes;
  *free = FreeBytes(CurrentGpu());
  return cudaSuccess;
}

// A copy with pageable memory is deferred like any other: it might block, but CUDA does not promise
// so.
cudaError_t cudaMemcpy2DAsync(void* destination, size_t destination_pitch, const void* source,
                              size_t source_pitch, size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t handle) {
  Stream& stream = StreamOf(handle);
  if (width == 0 || height == 0) return cudaSuccess;
  if (width > destination_pitch || width > source_pitch) {
    return Fail(cudaErrorInvalidPitchValue, "a copy's rows are wider than their pitch");
  }
  const Side from(source, (height - 1) * source_pitch + width, stream.gpu, "a copy's source");
  const Side to(destination, (height - 1) * destination_pitch + width, stream.gpu,
                "a copy's destination");
  if (kind != cudaMemcpyDefault && kind != KindOf(from, to)) {
    Fault("a copy's direction does not match its addresses");
  }
  if (from.data < to.data + width && to.data < from.data + width) {
    Fault("a copy's source and destination overlap");
  }
  if (from.pageable || to.pageable) Count(&CallCounts::pageable_copies);
  Scheduler::Get().Submit(stream, [=] {
    for (size_t row = 0; row < height; ++row) {
      std::memcpy(to.data + row * destination_pitch, from.data + row * source_pitch, width);
    }
  });
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* destination, const void* source, size_t bytes,
                            cudaMemcpyKind kind, cudaStream_t stream) {
  return cudaMemcpy2DAsync(destination, bytes, source, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaMemsetAsync(void* address, int value, size_t bytes, cudaStream_t handle) {
  Stream& stream = StreamOf(handle);
  if (bytes == 0) return cudaSuccess;
  std::byte* data = Resolve(address, bytes, stream.gpu, "a fill's destination");
  Scheduler::Get().Submit(stream, [=] { std::memset(data, value, bytes); });
  return cudaSuccess;
}

}  // extern "C"
}  // namespace tessera::emulator
