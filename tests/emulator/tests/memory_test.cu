#include <cstdlib>

#include "tessera/tests/emulator/tests/fixture.h"

namespace tessera::emulator {
namespace {

using MemoryTest = EmulatorTest;

__global__ void WriteAt(float* data, int index) { data[index] = 1; }
__global__ void WriteThroughTable(float* const* table) { *table[0] = 1; }
__global__ void WriteVector(float* data) { *reinterpret_cast<float4*>(data) = {1, 2, 3, 4}; }

struct Arguments {
  uintptr_t* out;
  uintptr_t number;
};
__global__ void WriteNumber(Arguments arguments) { *arguments.out = arguments.number; }

float ReadOnHost(const volatile float* data) { return *data; }

TEST_F(MemoryTest, FreshMemoryIsNan) { EXPECT_THAT(Download(Fresh(2000), 2000), Each(IsNan())); }

TEST_F(MemoryTest, FreedMemoryIsOutOfReachAndComesBackAsNan) {
  constexpr int kCount = 12345;
  float* data = nullptr;
  Ok(cudaMalloc(&data, kCount * sizeof(float)));
  Ok(Launch(WriteAt, 1, 1, data, 0));
  Ok(cudaFree(data));
  EXPECT_DEATH((Launch(WriteAt, 1, 1, data, 0), cudaDeviceSynchronize()), "not allocated");
  EXPECT_THAT(Download(Fresh(kCount), 1), Each(IsNan()));
}

TEST_F(MemoryTest, TheHostReadsDeviceMemoryOnlyThroughACopy) {
  const float* data = Upload({1, 2});
  EXPECT_THAT(Download(data, 2), ElementsAre(1, 2));
  EXPECT_DEATH(ReadOnHost(data + 1), "host code touched device memory, at byte 4 of 8");
}

TEST_F(MemoryTest, AKernelFollowsPointersInDeviceMemoryAndTheHostStillCannot) {
  float* data = Fresh(1);
  Ok(Launch(WriteThroughTable, 1, 1, Upload<float*>({data})));
  EXPECT_THAT(Download(data, 1), ElementsAre(1));
  EXPECT_DEATH(ReadOnHost(data), "host code touched device memory");
}

TEST_F(MemoryTest, ANumberThatSpellsADeviceAddressReachesTheKernelUnchanged) {
  uintptr_t* out = Upload<uintptr_t>({0});
  const auto number = reinterpret_cast<uintptr_t>(out);
  Ok(Launch(WriteNumber, 1, 1, Arguments{out, number}));
  EXPECT_THAT(Download(out, 1), ElementsAre(number));
}

TEST_F(MemoryTest, AKernelMustStayWithinItsAllocation) {
  float* data = Fresh(64);
  Ok(Launch(WriteAt, 1, 1, data, 63));
  EXPECT_THAT(Download(data + 63, 1), ElementsAre(1));
  EXPECT_DEATH((Launch(WriteAt, 1, 1, data, 64), cudaDeviceSynchronize()),
               "a kernel went outside an allocation of 256 bytes");
}

TEST_F(MemoryTest, AKernelMustStayOnItsGpu) {
  Ok(cudaSetDevice(1));
  float* foreign = Fresh(1);
  EXPECT_EQ(Launch(WriteAt, 1, 1, foreign, 0), cudaErrorInvalidResourceHandle);
  Ok(cudaSetDevice(0));
  EXPECT_DEATH((Launch(WriteAt, 1, 1, foreign, 0), cudaDeviceSynchronize()),
               "a kernel on GPU 0 touched the memory of GPU 1");
}

TEST_F(MemoryTest, ASixteenByteAccessNeedsASixteenByteAddress) {
  float* data = Fresh(8);
  Ok(Launch(WriteVector, 1, 1, data + 4));
  EXPECT_THAT(Download(data + 4, 4), ElementsAre(1, 2, 3, 4));
  EXPECT_DEATH((Launch(WriteVector, 1, 1, data + 2), cudaDeviceSynchronize()),
               "misaligned address");
}

TEST_F(MemoryTest, APinnedCopyHappensLate) {
  float* data = Fresh(1);
  float* staging = Pinned(1);
  Ok(cudaMemcpyAsync(data, staging, sizeof(float), cudaMemcpyHostToDevice, stream_));
  *staging = 2;
  float* result = Pinned(0);
  Ok(cudaMemcpyAsync(result, data, sizeof(float), cudaMemcpyDeviceToHost, stream_));
  EXPECT_EQ(*result, 0);
  Ok(cudaStreamSynchronize(stream_));
  EXPECT_EQ(*result, 2);
}

TEST_F(MemoryTest, ACopyMustFitItsAllocationAndItsDirection) {
  float* data = Fresh(4);
  EXPECT_DEATH(Download(data + 1, 4), "source ends 4 bytes past its allocation");
  EXPECT_DEATH(cudaMemcpyAsync(data, Pinned(1), 4, cudaMemcpyDeviceToHost, stream_), "direction");
  EXPECT_DEATH(cudaMemcpyAsync(data, data + 1, 8, cudaMemcpyDefault, stream_), "overlap");
}

TEST_F(MemoryTest, AGpuRunsOutOfMemory) {
  size_t free = 0;
  size_t total = 0;
  Fresh(100);
  Ok(cudaMemGetInfo(&free, &total));
  EXPECT_EQ(total - free, 400);
  void* memory = nullptr;
  EXPECT_EQ(cudaMalloc(&memory, free + 1), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaGetLastError(), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST_F(MemoryTest, OnlyWholeAllocationsOfTheRightKindAreFreed) {
  EXPECT_EQ(cudaFree(Fresh(2) + 1), cudaErrorInvalidValue);
  EXPECT_EQ(cudaFree(Pinned(1)), cudaErrorInvalidValue);
}

// In a process of its own, as the settings are read once.
TEST(DriverTest, WithoutOneTheCountIsLeftUnwritten) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto count_gpus = [] {
    setenv("TESSERA_EMULATOR_GPUS", "0", /*replace=*/1);
    int count = 77;
    std::_Exit(cudaGetDeviceCount(&count) == cudaErrorInsufficientDriver ? count : 1);
  };
  EXPECT_EXIT(count_gpus(), ::testing::ExitedWithCode(77), "");
}

}  // namespace
}  // namespace tessera::emulator
