#include "tessera/tensor/cuda/arena.h"

#include "tessera/tensor/cuda/arena_pieces.h"
#include "tessera/tensor/cuda/check.h"
#include "tessera/tensor/cuda/driver_call.h"
#include "tessera/tensor/error.h"

namespace tessera::cuda {
namespace {

// Looked up through the CUDA runtime, so that the program starts on a machine without a driver.
void* FindInDriver(const char* name) {
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  Check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr),
        "find a function of the driver");
#else
  Check(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault),
        "find a function of the driver");
#endif
  TESSERA_CHECK(function != nullptr, "the NVIDIA driver has no ", name);
  return function;
}

struct VirtualMemoryCalls {
#define TESSERA_DRIVER_CALL(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(FindInDriver(#name))
  TESSERA_DRIVER_CALL(cuGetErrorString);
  TESSERA_DRIVER_CALL(cuMemAddressFree);
  TESSERA_DRIVER_CALL(cuMemAddressReserve);
  TESSERA_DRIVER_CALL(cuMemCreate);
  TESSERA_DRIVER_CALL(cuMemGetAllocationGranularity);
  TESSERA_DRIVER_CALL(cuMemMap);
  TESSERA_DRIVER_CALL(cuMemRelease);
  TESSERA_DRIVER_CALL(cuMemSetAccess);
  TESSERA_DRIVER_CALL(cuMemUnmap);
#undef TESSERA_DRIVER_CALL
};

const VirtualMemoryCalls& Driver() {
  static const VirtualMemoryCalls kCalls;
  return kCalls;
}

// False if there was no memory. Any other failure throws.
bool FoundMemory(CUresult status) {
  if (status == CUDA_SUCCESS || status == CUDA_ERROR_OUT_OF_MEMORY) return status == CUDA_SUCCESS;
  const char* text = nullptr;
  Driver().cuGetErrorString(status, &text);
  Throw("CUDA failed to map memory: ", text != nullptr ? text : "an unknown error");
}

}  // namespace

Arena::Arena(int gpu) {
  properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties_.location.id = gpu;
}

Arena::~Arena() {
  const DriverCall call("unmap memory");
  if (start_ == 0) return;
  ShrinkTo(0);
  Driver().cuMemAddressFree(start_, capacity_);
}

std::byte* Arena::Resize(int64_t bytes) {
  if ((start_ == 0 && !Reserve()) || bytes > capacity_) return nullptr;
  ShrinkTo(bytes);
  for (const int64_t before = size(); size() < bytes;) {
    if (MapPiece()) continue;
    ShrinkTo(before);
    return nullptr;
  }
  return reinterpret_cast<std::byte*>(start_);  // NOLINT(performance-no-int-to-ptr)
}

bool Arena::Reserve() {
  size_t granule = 0;
  if (Driver().cuMemGetAllocationGranularity(&granule, &properties_,
                                             CU_MEM_ALLOC_GRANULARITY_MINIMUM) != CUDA_SUCCESS ||
      RoundToPieces(1) % granule != 0) {
    return false;
  }
  size_t free = 0;
  size_t total = 0;
  Check(cudaMemGetInfo(&free, &total), "measure its memory");
  capacity_ = RoundToPieces(static_cast<int64_t>(total));
  return Driver().cuMemAddressReserve(&start_, capacity_, 0, 0, 0) == CUDA_SUCCESS;
}

bool Arena::MapPiece() {
  const CUdeviceptr address = start_ + size();
  const int64_t bytes = RoundToPieces(size() + 1) - size();
  CUmemGenericAllocationHandle memory = 0;
  if (!FoundMemory(Driver().cuMemCreate(&memory, bytes, &properties_, 0))) return false;
  const CUresult mapped = Driver().cuMemMap(address, bytes, 0, memory, 0);
  Driver().cuMemRelease(memory);  // The mapping holds its own reference.
  if (!FoundMemory(mapped)) return false;
  ends_.push_back(size() + bytes);
  const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return FoundMemory(Driver().cuMemSetAccess(address, bytes, &access, 1));
}

// A failure here follows a fault of the GPU, which the next wait reports.
void Arena::ShrinkTo(int64_t bytes) {
  while (size() > bytes) {
    const int64_t end = size();
    ends_.pop_back();
    Driver().cuMemUnmap(start_ + size(), end - size());
  }
}

}  // namespace tessera::cuda
