// The CUDA driver's virtual memory calls. As Tessera does not link the driver, they are found only
// through the runtime.
#include <cuda.h>

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <string_view>

#include "tessera/tests/emulator/counters.h"
#include "tessera/tests/emulator/cuda_context.h"
#include "tessera/tests/emulator/injected_faults.h"
#include "tessera/tests/emulator/reservation.h"
#include "tessera/tests/emulator/settings.h"

namespace tessera::emulator {
namespace {

// The physical memory that has not been released. A mapping holds a reference of its own.
struct MemoryHandles {
  // Never destroyed, because a static object may release memory.
  static MemoryHandles& Get() {
    static auto* const kHandles = new MemoryHandles;
    return *kHandles;
  }

  std::shared_ptr<PhysicalMemory> Find(CUmemGenericAllocationHandle handle) const {
    const auto found = memory.find(handle);
    if (found == memory.end()) Fault("a memory handle was never created, or has been released");
    return found->second;
  }

  std::mutex mutex;  // Also held to grant access, as two reservations may map the same memory.
  std::map<CUmemGenericAllocationHandle, std::shared_ptr<PhysicalMemory>> memory;
  CUmemGenericAllocationHandle last = 0;
};

// Without a reservation if the range is not whole granules of one.
struct ReservedRange {
  ReservedRange(CUdeviceptr address, size_t bytes) {
    CheckCaller();
    const auto* start = std::bit_cast<const std::byte*>(address);
    std::shared_ptr<Reservation> found = FindReservation(start);
    if (found == nullptr || address % kGranule != 0 || bytes % kGranule != 0 || bytes == 0) return;
    offset = start - found->address();
    if (offset < found->bytes() && bytes <= found->bytes() - offset) reservation = std::move(found);
  }

  std::shared_ptr<Reservation> reservation;
  size_t offset = 0;
};

CUresult CheckLocation(const CUmemLocation& location) {
  CheckCaller();
  if (location.type == CU_MEM_LOCATION_TYPE_INVALID) {
    return Refuse(CUDA_ERROR_INVALID_VALUE, "a memory location has no type");
  }
  if (location.type != CU_MEM_LOCATION_TYPE_DEVICE) Fault("virtual host memory is not emulated");
  if (location.id < 0 || location.id >= GetSettings().gpus) {
    return Refuse(CUDA_ERROR_INVALID_DEVICE, "there is no GPU ", location.id);
  }
  return CUDA_SUCCESS;
}

CUresult CheckProperties(const CUmemAllocationProp* properties) {
  if (properties == nullptr || properties->type != CU_MEM_ALLOCATION_TYPE_PINNED) {
    return Refuse(CUDA_ERROR_INVALID_VALUE, "physical memory must have the type PINNED");
  }
  if (properties->requestedHandleTypes != CU_MEM_HANDLE_TYPE_NONE) {
    Fault("shareable memory handles are not emulated");
  }
  return CheckLocation(properties->location);
}

CUresult MemGetAllocationGranularity(size_t* granule, const CUmemAllocationProp* properties,
                                     CUmemAllocationGranularity_flags /*option*/) {
  if (IsInjected(InjectedFault::kNoVirtualMemory)) return CUDA_ERROR_NOT_SUPPORTED;
  if (const CUresult error = CheckProperties(properties)) return error;
  *granule = kGranule;
  return CUDA_SUCCESS;
}

CUresult MemAddressReserve(CUdeviceptr* address, size_t bytes, size_t alignment, CUdeviceptr hint,
                           unsigned long long flags) {
  CheckCaller();
  if (IsInjected(InjectedFault::kNoVirtualMemory)) return CUDA_ERROR_NOT_SUPPORTED;
  if (bytes == 0 || bytes % kGranule != 0 || hint % kGranule != 0 || std::popcount(alignment) > 1 ||
      flags != 0) {
    return Refuse(
        CUDA_ERROR_INVALID_VALUE,
        "cuMemAddressReserve needs whole granules, a power of two to align to, and no flags");
  }
  std::shared_ptr<Reservation> reservation =
      Reservation::Create(bytes, std::max(alignment, kGranule));
  if (reservation == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = reinterpret_cast<CUdeviceptr>(reservation->address());
  AddReservation(std::move(reservation));
  return CUDA_SUCCESS;
}

CUresult MemAddressFree(CUdeviceptr address, size_t bytes) {
  const ReservedRange range(address, bytes);
  if (range.reservation == nullptr || bytes != range.reservation->bytes()) {
    return Refuse(CUDA_ERROR_INVALID_VALUE, "cuMemAddressFree needs one whole reservation");
  }
  if (range.reservation->HasPieces()) {
    return Refuse(CUDA_ERROR_INVALID_VALUE, "a reservation cannot be freed while it has mappings");
  }
  RemoveReservation(*range.reservation);
  return CUDA_SUCCESS;
}

CUresult MemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                   const CUmemAllocationProp* properties, unsigned long long flags) {
  if (const CUresult error = CheckProperties(properties)) return error;
  if (bytes == 0 || bytes % kGranule != 0 || flags != 0) {
    return Refuse(CUDA_ERROR_INVALID_VALUE, "cuMemCreate needs whole granules and no flags");
  }
  Count(&CallCounts::device_allocations);
  std::shared_ptr<PhysicalMemory> memory = PhysicalMemory::Create(properties->location.id, bytes);
  if (memory == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  MemoryHandles& handles = MemoryHandles::Get();
  const std::lock_guard lock(handles.mutex);
  *handle = ++handles.last;
  handles.memory[*handle] = std::move(memory);
  return CUDA_SUCCESS;
}

CUresult MemRelease(CUmemGenericAllocationHandle handle) {
  CheckCaller();
  MemoryHandles& handles = MemoryHandles::Get();
  const std::lock_guard lock(handles.mutex);
  handles.Find(handle);
  handles.memory.erase(handle);
  return CUDA_SUCCESS;
}

CUresult MemMap(CUdeviceptr address, size_t bytes, size_t offset,
                CUmemGenericAllocationHandle handle, unsigned long long flags) {
  const ReservedRange range(address, bytes);
  const std::lock_guard lock(MemoryHandles::Get().mutex);
  std::shared_ptr<PhysicalMemory> memory = MemoryHandles::Get().Find(handle);
  if (range.reservation == nullptr || offset != 0 || bytes > memory->bytes() || flags != 0) {
    return Refuse(
        CUDA_ERROR_INVALID_VALUE,
        "cuMemMap needs whole granules of a reservation, as much memory, and no offset or flags");
  }
  if (bytes < memory->bytes()) Fault("mapping part of a handle's memory is not emulated");
  if (!range.reservation->Map(range.offset, std::move(memory))) {
    return Refuse(CUDA_ERROR_INVALID_VALUE, "cuMemMap was given addresses that are already mapped");
  }
  return CUDA_SUCCESS;
}

// Work that is still queued for these addresses faults when it runs.
CUresult MemUnmap(CUdeviceptr address, size_t bytes) {
  const ReservedRange range(address, bytes);
  if (range.reservation == nullptr || !range.reservation->Unmap(range.offset, bytes)) {
    return Refuse(CUDA_ERROR_INVALID_VALUE, "cuMemUnmap needs whole mapped pieces");
  }
  Count(&CallCounts::device_frees);
  return CUDA_SUCCESS;
}

CUresult MemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc* access,
                      size_t count) {
  if (access == nullptr || count == 0) {
    return Refuse(CUDA_ERROR_INVALID_VALUE, "cuMemSetAccess was given no location");
  }
  if (const CUresult error = CheckLocation(access->location)) return error;
  if (count > 1 || access->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
    Fault("only access for one GPU to both read and write is emulated");
  }
  const ReservedRange range(address, bytes);
  const std::lock_guard lock(MemoryHandles::Get().mutex);
  if (range.reservation == nullptr ||
      !range.reservation->GrantAccess(range.offset, bytes, access->location.id)) {
    return Refuse(CUDA_ERROR_INVALID_VALUE, "cuMemSetAccess needs whole mapped pieces");
  }
  return CUDA_SUCCESS;
}

CUresult GetErrorString(CUresult error, const char** text) {
  switch (error) {
    case CUDA_SUCCESS: *text = "no error"; break;
    case CUDA_ERROR_INVALID_VALUE: *text = "invalid argument"; break;
    case CUDA_ERROR_OUT_OF_MEMORY: *text = "out of memory"; break;
    case CUDA_ERROR_INVALID_DEVICE: *text = "invalid device ordinal"; break;
    case CUDA_ERROR_NOT_SUPPORTED: *text = "operation not supported"; break;
    default: *text = nullptr; return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

struct EntryPoint {
  void* function;
  unsigned first_version;
};

// `Declared` is the function's type in cuda.h, which the emulator's must match.
template <typename Declared>
EntryPoint Export(Declared* function, unsigned first_version = 10020) {
  return {reinterpret_cast<void*>(function), first_version};
}

EntryPoint FindEntryPoint(const char* symbol) {
  const std::map<std::string_view, EntryPoint> entry_points = {
      {"cuGetErrorString", Export<decltype(cuGetErrorString)>(GetErrorString, 6000)},
      {"cuMemAddressFree", Export<decltype(cuMemAddressFree)>(MemAddressFree)},
      {"cuMemAddressReserve", Export<decltype(cuMemAddressReserve)>(MemAddressReserve)},
      {"cuMemCreate", Export<decltype(cuMemCreate)>(MemCreate)},
      {"cuMemGetAllocationGranularity",
       Export<decltype(cuMemGetAllocationGranularity)>(MemGetAllocationGranularity)},
      {"cuMemMap", Export<decltype(cuMemMap)>(MemMap)},
      {"cuMemRelease", Export<decltype(cuMemRelease)>(MemRelease)},
      {"cuMemSetAccess", Export<decltype(cuMemSetAccess)>(MemSetAccess)},
      {"cuMemUnmap", Export<decltype(cuMemUnmap)>(MemUnmap)}};
  const auto found = entry_points.find(symbol);
  // To answer "not found" would send the program down a fallback that no GPU needs.
  if (found == entry_points.end()) Fault("the driver's ", symbol, " is not emulated");
  return found->second;
}

}  // namespace

extern "C" {

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned version,
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* status) {
  int gpus = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&gpus)) return error;
  if (version > CUDART_VERSION) {
    return Fail(cudaErrorInvalidValue, "the driver is older than version ", version);
  }
  const EntryPoint entry_point = FindEntryPoint(symbol);
  const bool exists = version >= entry_point.first_version;
  *function = exists ? entry_point.function : nullptr;
  if (status != nullptr) {
    *status = exists ? cudaDriverEntryPointSuccess : cudaDriverEntryPointVersionNotSufficent;
  }
  return cudaSuccess;
}

#if CUDART_VERSION < 13000
cudaError_t cudaGetDriverEntryPoint(const char* symbol, void** function, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult* status) {
  return cudaGetDriverEntryPointByVersion(symbol, function, CUDART_VERSION, flags, status);
}
#endif

}  // extern "C"
}  // namespace tessera::emulator
