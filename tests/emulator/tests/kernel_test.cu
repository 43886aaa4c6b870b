#include "tessera/tests/emulator/tests/fixture.h"

namespace tessera::emulator {
namespace {

constexpr unsigned kAllLanes = ~0U;

class KernelTest : public EmulatorTest {
 protected:
  // What the threads wrote, one value each.
  std::vector<float> Results(void (*kernel)(float*), int blocks, int threads) {
    float* out = Fresh(blocks * threads);
    Ok(Launch(kernel, blocks, threads, out));
    return Download(out, blocks * threads);
  }
};

__global__ void Nothing() {}

__global__ void CountThreads(int* visits) {
  const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  atomicAdd(&visits[block * blockDim.x * blockDim.y * blockDim.z + thread], 1);
}

template <int kWriter, bool kBarrier>
__global__ void Broadcast(float* out) {
  __shared__ float value;
  if (threadIdx.x == kWriter) value = 7;
  if (kBarrier) __syncthreads();
  out[threadIdx.x] = value;
}

// The second round overwrites what slower warps have yet to read, unless a barrier holds it back.
template <bool kBarrier>
__global__ void ReuseSharedMemory(float* out) {
  __shared__ float value;
  float sum = 0;
  for (int round = 1; round <= 2; ++round) {
    if (threadIdx.x == 32) value = static_cast<float>(round);
    __syncthreads();
    sum += value;
    if (kBarrier) __syncthreads();
  }
  out[threadIdx.x] = sum;
}

__global__ void ReadWhatAnotherBlockLeft(float* out) {
  __shared__ float value;
  out[blockIdx.x] = value;
  __syncthreads();
  value = 1;
}

__global__ void LeaveBeforeBarrier(float* /*out*/) {
  if (threadIdx.x != 5) __syncthreads();
}

__global__ void SplitOverBarriers(float* out) {
  if (threadIdx.x < 32) {
    __syncthreads();
  } else {
    __syncthreads();
    *out = 1;
  }
}

__global__ void SumLanes(float* out) {
  auto sum = static_cast<float>(threadIdx.x);
  for (int flip = 16; flip > 0; flip /= 2) sum += __shfl_xor_sync(kAllLanes, sum, flip);
  out[threadIdx.x] = sum;
}

__global__ void ShuffleEveryWay(float* out) {
  const auto lane = static_cast<float>(threadIdx.x);
  const float up = __shfl_up_sync(0xff, lane, 1, 4);
  const float down = __shfl_down_sync(0xff, lane, 2, 4);
  out[threadIdx.x] = 100 * up + 10 * down + __shfl_sync(0xff, lane, 5, 4);
}

__global__ void VoteInHalves(float* out) {
  const unsigned mask = threadIdx.x < 2 ? 0b0011 : 0b1100;
  out[threadIdx.x] = static_cast<float>(__ballot_sync(mask, threadIdx.x % 2 == 1));
}

__global__ void ReadOutsideMask(float* out) { out[threadIdx.x] = __shfl_down_sync(0b11, 1.0F, 1); }

__global__ void OmitOwnLane(float* /*out*/) { __syncwarp(0b10); }

TEST_F(KernelTest, EveryThreadOfEveryBlockRunsOnce) {
  constexpr int kThreads = (2 * 3 * 4) * (5 * 3 * 2);
  int* visits = Upload(std::vector<int>(kThreads));
  Ok(Launch(CountThreads, {2, 3, 4}, {5, 3, 2}, visits));
  EXPECT_THAT(Download(visits, kThreads), Each(1));
}

TEST_F(KernelTest, ALaunchMustBeWithinTheLimitsAndNotEmpty) {
  Ok(Launch(Nothing, {1, 65535}, 1));
  Ok(Launch(Nothing, 1, 1024));
  for (const auto& [grid, block] : std::vector<std::pair<dim3, dim3>>{
           {0, 1}, {1, 0}, {1, 1025}, {1, {32, 33}}, {1, {1, 1, 65}}, {{1, 65536}, 1}}) {
    EXPECT_EQ(Launch(Nothing, grid, block), cudaErrorInvalidConfiguration);
  }
}

TEST_F(KernelTest, DynamicSharedMemoryIsAFault) {
  const cudaLaunchConfig_t config = {.dynamicSmemBytes = 4, .stream = stream_};
  EXPECT_DEATH(cudaLaunchKernelEx(&config, Nothing), "not emulated");
}

TEST_F(KernelTest, ABarrierOrdersSharedMemoryInBothThreadOrders) {
  for (const ThreadOrder order : {ThreadOrder::kAscending, ThreadOrder::kDescending}) {
    const ScopedSchedule schedule({.threads = order});
    EXPECT_THAT(Results(Broadcast<0, true>, 1, 1024), Each(7));
    EXPECT_THAT(Results(Broadcast<63, true>, 1, 64), Each(7));
    EXPECT_THAT(Results(ReuseSharedMemory<true>, 1, 96), Each(3));
  }
}

TEST_F(KernelTest, AMissingBarrierReadsNanInOneOfTheThreadOrders) {
  const ScopedSchedule ascending({.threads = ThreadOrder::kAscending});
  EXPECT_THAT(Results(Broadcast<63, false>, 1, 64).front(), IsNan());
  const ScopedSchedule descending({.threads = ThreadOrder::kDescending});
  EXPECT_THAT(Results(Broadcast<0, false>, 1, 64).back(), IsNan());
}

TEST_F(KernelTest, TheMixedOrderTriesBoth) {
  std::vector<float> last_threads;
  last_threads.reserve(64);
  for (int i = 0; i < 64; ++i) last_threads.push_back(Results(Broadcast<0, false>, 1, 64).back());
  EXPECT_THAT(last_threads, ::testing::Contains(7));
  EXPECT_THAT(last_threads, ::testing::Contains(IsNan()));
}

TEST_F(KernelTest, AMissingBarrierBeforeReuseGivesAWrongSum) {
  EXPECT_THAT(Results(ReuseSharedMemory<false>, 1, 96), ::testing::Contains(4));
}

TEST_F(KernelTest, EachBlockFindsNanInSharedMemory) {
  EXPECT_THAT(Results(ReadWhatAnotherBlockLeft, 3, 1), Each(IsNan()));
}

TEST_F(KernelTest, AllThreadsMustReachTheSameBarrier) {
  EXPECT_DEATH(Results(LeaveBeforeBarrier, 1, 64), "only 63 of a block's 64 threads.*kernel_test");
  EXPECT_DEATH(Results(SplitOverBarriers, 1, 64), "different barriers");
}

TEST_F(KernelTest, ShufflesAndVotesStayWithinTheirLanes) {
  const std::vector<float> sums = Results(SumLanes, 1, 64);
  EXPECT_EQ(sums.front(), 496);
  EXPECT_EQ(sums.back(), 496 + 32 * 32);
  EXPECT_THAT(Results(ShuffleEveryWay, 1, 8), ElementsAre(21, 31, 121, 231, 465, 475, 565, 675));
  EXPECT_THAT(Results(VoteInHalves, 1, 4), ElementsAre(0b0010, 0b0010, 0b1000, 0b1000));
  EXPECT_THAT(Results(ReadOutsideMask, 1, 2), ElementsAre(1, IsNan()));
}

TEST_F(KernelTest, AMaskMustNameExactlyTheLanesThatTakePart) {
  EXPECT_DEATH(Results(SumLanes, 1, 48), "not every lane of the mask 0xffffffff takes part");
  EXPECT_DEATH(Results(OmitOwnLane, 1, 2), "lane 0 is not in its own mask");
}

}  // namespace
}  // namespace tessera::emulator
