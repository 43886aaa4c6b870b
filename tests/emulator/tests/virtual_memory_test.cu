#include <cuda.h>

#include <bit>

#include "tessera/tests/emulator/tests/fixture.h"

#define DRIVER(name) FindInDriver<decltype(name)>(#name)

namespace tessera::emulator {
namespace {

constexpr size_t kPiece = 2 << 20;
constexpr int kPieceFloats = kPiece / sizeof(float);

template <typename Function>
Function* FindInDriver(const char* name) {
  void* function = nullptr;
  Ok(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr));
  return reinterpret_cast<Function*>(function);
}

struct Wrapped {
  float* data;
};

__global__ void WritePair(float* data) { data[0] = data[1] = 1; }
__global__ void WriteWrappedPair(Wrapped wrapped) { wrapped.data[0] = wrapped.data[1] = 2; }

// A reservation as large as an H100, whose first piece is mapped and accessible.
class VirtualMemoryTest : public EmulatorTest {
 protected:
  static constexpr size_t kReserved = size_t{80} << 30;

  VirtualMemoryTest() {
    Ok(DRIVER(cuMemAddressReserve)(&base_, kReserved, 0, 0, 0));
    data_ = std::bit_cast<float*>(base_);
    seam_ = data_ + kPieceFloats - 1;
    Ok(Map(0));
    Ok(Grant(0));
  }

  ~VirtualMemoryTest() override {
    Ok(cudaDeviceSynchronize());
    Ok(Unmap(0));
    Ok(DRIVER(cuMemAddressFree)(base_, kReserved));
  }

  CUresult Map(size_t offset, size_t bytes = kPiece) {
    CUmemGenericAllocationHandle handle = 0;
    if (const CUresult error = DRIVER(cuMemCreate)(&handle, bytes, &properties_, 0)) return error;
    const CUresult result = DRIVER(cuMemMap)(base_ + offset, bytes, 0, handle, 0);
    Ok(DRIVER(cuMemRelease)(handle));
    return result;
  }

  CUresult Grant(size_t offset, size_t bytes = kPiece) {
    const CUmemAccessDesc access = {properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return DRIVER(cuMemSetAccess)(base_ + offset, bytes, &access, 1);
  }

  CUresult Unmap(size_t offset, size_t bytes = kPiece) {
    return DRIVER(cuMemUnmap)(base_ + offset, bytes);
  }

  static size_t FreeMemory() {
    size_t free = 0;
    size_t total = 0;
    Ok(cudaMemGetInfo(&free, &total));
    return free;
  }

  const CUmemAllocationProp properties_ = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                           .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  CUdeviceptr base_ = 0;
  float* data_ = nullptr;
  float* seam_ = nullptr;  // The first piece's last element.
};

TEST_F(VirtualMemoryTest, WorkSpansNeighbouringPiecesAndTheHostCannotTouchThem) {
  Ok(Map(kPiece));
  Ok(Grant(kPiece));
  EXPECT_THAT(Download(seam_, 2), Each(IsNan()));
  Ok(Launch(WritePair, 1, 1, seam_));
  EXPECT_THAT(Download(seam_, 2), Each(1));
  Ok(Launch(WriteWrappedPair, 1, 1, Wrapped{seam_}));
  EXPECT_THAT(Download(seam_, 2), Each(2));
  EXPECT_DEATH(*static_cast<volatile float*>(seam_) = 0, "host code touched device memory");
  Ok(Unmap(kPiece));
}

TEST_F(VirtualMemoryTest, MemoryReturnsOnceUnmappedAndReleasedAndComesBackAsNan) {
  const size_t free = FreeMemory();
  ResetCallCounts();
  CUmemGenericAllocationHandle handle = 0;
  Ok(DRIVER(cuMemCreate)(&handle, kPiece, &properties_, 0));
  Ok(DRIVER(cuMemMap)(base_ + kPiece, kPiece, 0, handle, 0));
  Ok(Grant(kPiece));
  Ok(Launch(WritePair, 1, 1, seam_));
  Ok(cudaStreamSynchronize(stream_));
  Ok(Unmap(kPiece));
  EXPECT_EQ(FreeMemory(), free - kPiece);
  EXPECT_EQ(CountCalls().device_allocations, 1);
  EXPECT_EQ(CountCalls().device_frees, 1);

  Ok(DRIVER(cuMemMap)(base_ + 2 * kPiece, kPiece, 0, handle, 0));
  Ok(DRIVER(cuMemRelease)(handle));
  Ok(Grant(2 * kPiece));
  EXPECT_THAT(Download(data_ + 2 * kPieceFloats, 1), Each(1));
  EXPECT_EQ(FreeMemory(), free - kPiece);
  Ok(Unmap(2 * kPiece));
  EXPECT_EQ(FreeMemory(), free);

  Ok(Map(kPiece, kPiece));
  Ok(Grant(kPiece));
  EXPECT_THAT(Download(seam_ + 1, 1), Each(IsNan()));
  Ok(Unmap(kPiece));
}

TEST_F(VirtualMemoryTest, ItSharesTheGpuWithCudaMalloc) {
  const size_t free = FreeMemory();
  Ok(Map(kPiece, free));
  EXPECT_EQ(Map(kPiece + free), CUDA_ERROR_OUT_OF_MEMORY);
  void* memory = nullptr;
  EXPECT_EQ(cudaMalloc(&memory, 1), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaGetLastError(), cudaErrorMemoryAllocation);
  Ok(Unmap(kPiece, free));
  const char* text = nullptr;
  Ok(DRIVER(cuGetErrorString)(CUDA_ERROR_OUT_OF_MEMORY, &text));
  EXPECT_STREQ(text, "out of memory");
}

TEST_F(VirtualMemoryTest, OnlyWholeGranulesAndWholePiecesAreAccepted) {
  size_t granule = 0;
  Ok(DRIVER(cuMemGetAllocationGranularity)(&granule, &properties_,
                                           CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  EXPECT_EQ(granule, kPiece);
  EXPECT_EQ(Map(kPiece, kPiece / 2), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(Map(kPiece + 4096), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(Map(kReserved - kPiece, 2 * kPiece), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(Grant(0, 2 * kPiece), CUDA_ERROR_INVALID_VALUE);
  Ok(Map(2 * kPiece, 2 * kPiece));
  EXPECT_EQ(Map(kPiece, 2 * kPiece), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(Map(3 * kPiece), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(Unmap(2 * kPiece), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(Unmap(3 * kPiece), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(Unmap(0, 4 * kPiece), CUDA_ERROR_INVALID_VALUE);
  Ok(Map(kPiece));
  Ok(Unmap(kPiece, 3 * kPiece));
  EXPECT_EQ(DRIVER(cuMemAddressFree)(base_, kReserved), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cudaFree(data_), cudaErrorInvalidValue);
}

TEST_F(VirtualMemoryTest, WorkNeedsAMappingAndAccess) {
  EXPECT_DEATH((Launch(WritePair, 1, 1, seam_), cudaDeviceSynchronize()), "a kernel .* not mapped");
  Ok(Map(kPiece));
  EXPECT_DEATH((Launch(WriteWrappedPair, 1, 1, Wrapped{seam_}), cudaDeviceSynchronize()),
               "not accessible before cuMemSetAccess");
  EXPECT_DEATH(Download(seam_, 2), "ends 4 bytes past the accessible pieces");
  EXPECT_DEATH(Download(seam_ + 1, 1), "source is not mapped, or not accessible");
  Ok(Unmap(kPiece));
}

TEST_F(VirtualMemoryTest, UnmappingDoesNotWaitForQueuedWork) {
  Ok(cudaMemsetAsync(data_, 0, 4, stream_));
  EXPECT_DEATH((Unmap(0), cudaDeviceSynchronize()), "queued work touched byte 0 .* not mapped");
}

TEST_F(VirtualMemoryTest, AnInjectedFaultMakesItUnavailable) {
  const ScopedFaults faults("no-virtual-memory");
  size_t granule = 0;
  EXPECT_EQ(DRIVER(cuMemGetAllocationGranularity)(&granule, &properties_, {}),
            CUDA_ERROR_NOT_SUPPORTED);
  CUdeviceptr address = 0;
  EXPECT_EQ(DRIVER(cuMemAddressReserve)(&address, kPiece, 0, 0, 0), CUDA_ERROR_NOT_SUPPORTED);
}

}  // namespace
}  // namespace tessera::emulator

#undef DRIVER
