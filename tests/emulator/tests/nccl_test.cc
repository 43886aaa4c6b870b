// Runs on three ranks.
#include <mpi.h>
#include <nccl.h>

#include <chrono>
#include <cstdlib>
#include <string>
#include <thread>
#include <utility>

#include "tessera/tensor/dtype.h"
#include "tessera/tests/emulator/tests/fixture.h"

namespace tessera::emulator {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr int kRanks = 3;

int WorldRank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

ncclUniqueId IdFrom(int maker) {
  ncclUniqueId id;
  if (WorldRank() == maker) Ok(ncclGetUniqueId(&id));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, maker, MPI_COMM_WORLD);
  return id;
}

class NcclTest : public EmulatorTest {
 protected:
  NcclTest() : EmulatorTest(WorldRank()) {
    Ok(ncclCommInitRank(&world_, kRanks, IdFrom(0), rank_));
  }
  ~NcclTest() override { Ok(ncclCommDestroy(world_)); }

  void Sum(float* data, size_t count, ncclComm_t communicator) {
    Ok(ncclAllReduce(data, data, count, ncclFloat, ncclSum, communicator, stream_));
  }

  // Waits for the communicator to fail, as a watchdog does, and aborts it.
  std::string AwaitFailure() {
    ncclResult_t error = ncclSuccess;
    while (error == ncclSuccess) {
      Ok(ncclCommGetAsyncError(world_, &error));
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    EXPECT_EQ(cudaStreamQuery(stream_), cudaErrorNotReady);
    std::string reason = ncclGetLastError(world_);
    Ok(ncclCommAbort(std::exchange(world_, nullptr)));
    return reason;
  }

  const int rank_ = WorldRank();
  const float own_ = static_cast<float>(rank_ + 1);
  ncclComm_t world_ = nullptr;
};

TEST_F(NcclTest, MatchedCollectivesWorkInPlaceUnderEverySchedule) {
  for (uint64_t seed = 0; seed < 3; ++seed) {
    const ScopedSchedule schedule(Schedule::FromSeed(seed + rank_));
    float* gathered = Upload({own_, own_, own_});
    float* scattered = Upload({own_, 10 * own_, 100 * own_});
    auto* large = Upload(std::vector<int64_t>(100000, (int64_t{1} << 60) + rank_));
    Ok(ncclGroupStart());
    Ok(ncclAllGather(gathered + rank_, gathered, 1, ncclFloat, world_, stream_));
    Ok(ncclReduceScatter(scattered, scattered + rank_, 1, ncclFloat, ncclSum, world_, stream_));
    Ok(ncclAllReduce(large, large, 100000, ncclInt64, ncclSum, world_, stream_));
    Ok(ncclGroupEnd());
    EXPECT_THAT(Download(gathered, 3), ElementsAre(1, 2, 3));
    EXPECT_THAT(Download(scattered + rank_, 1), Each(std::vector<float>{6, 60, 600}[rank_]));
    EXPECT_EQ(Download(large, 100000), std::vector<int64_t>(100000, (int64_t{3} << 60) + 3));
  }
}

TEST_F(NcclTest, AMismatchedCountIsAnAsynchronousError) {
  Sum(Fresh(3), rank_ == 1 ? 3 : 2, world_);
  EXPECT_THAT(AwaitFailure(), AllOf(HasSubstr("mismatched"), HasSubstr("all-reduce of 2 fp32"),
                                    HasSubstr("all-reduce of 3 fp32")));
}

TEST_F(NcclTest, AMismatchedKindIsAnAsynchronousError) {
  if (rank_ == 2) {
    Ok(ncclAllGather(Fresh(1), Fresh(3), 1, ncclFloat, world_, stream_));
  } else {
    Sum(Fresh(1), 1, world_);
  }
  EXPECT_THAT(AwaitFailure(), AllOf(HasSubstr("all-gather"), HasSubstr("all-reduce")));
}

TEST_F(NcclTest, SendsAndReceivesMakeAnAllToAll) {
  const float* sent = Upload({own_, 10 * own_, 100 * own_});
  float* received = Fresh(kRanks);
  Ok(ncclGroupStart());
  for (int peer = 0; peer < kRanks; ++peer) {
    Ok(ncclSend(sent + peer, 1, ncclFloat, peer, world_, stream_));
    Ok(ncclRecv(received + peer, 1, ncclFloat, peer, world_, stream_));
  }
  Ok(ncclGroupEnd());
  const float scale = std::vector<float>{1, 10, 100}[rank_];
  EXPECT_THAT(Download(received, 3), ElementsAre(scale, 2 * scale, 3 * scale));
}

TEST_F(NcclTest, BFloat16RoundsAtEachAddAndAnAverageRoundsItsFactor) {
  BFloat16* data = Upload<BFloat16>({BFloat16(rank_ == 0 ? 256 : 1), BFloat16(rank_ == 0 ? 5 : 0)});
  Ok(ncclAllReduce(data, data, 1, ncclBfloat16, ncclSum, world_, stream_));
  Ok(ncclAllReduce(data + 1, data + 1, 1, ncclBfloat16, ncclAvg, world_, stream_));
  const std::vector<BFloat16> results = Download(data, 2);
  EXPECT_EQ(static_cast<float>(results[0]), 256);       // Rounded once, it would be 258.
  EXPECT_EQ(static_cast<float>(results[1]), 1.671875);  // And this 1.6640625.
}

TEST_F(NcclTest, ACollectiveRunsWhileItsHostWaitsElsewhere) {
  float* data = Upload({own_});
  Sum(data, 1, world_);
  if (rank_ == 0) Ok(cudaStreamSynchronize(stream_));
  MPI_Barrier(MPI_COMM_WORLD);
  EXPECT_THAT(Download(data, 1), Each(6));
}

TEST_F(NcclTest, ACollectiveThatWaitsHoldsUpNeitherQueriesNorOtherStreams) {
  float* data = Upload({own_});
  if (rank_ == 0) {
    Sum(data, 1, world_);
    EXPECT_EQ(cudaStreamQuery(stream_), cudaErrorNotReady);
    for (int i = 0; i < 2; ++i) {
      Ok(cudaMemsetAsync(Fresh(1), 0, sizeof(float), side_));
      Ok(cudaStreamSynchronize(side_));
    }
    EXPECT_EQ(cudaStreamQuery(stream_), cudaErrorNotReady);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank_ != 0) Sum(data, 1, world_);
  EXPECT_THAT(Download(data, 1), Each(6));
}

TEST_F(NcclTest, CommunicatorsOverSubsetsComeAndGo) {
  for (int round = 0; round < 30; ++round) {
    const int maker = round % kRanks;
    const ncclUniqueId id = IdFrom(maker);
    const int place = (rank_ - maker + kRanks) % kRanks;
    if (place == 2) continue;
    ncclComm_t pair = nullptr;
    Ok(ncclCommInitRank(&pair, 2, id, 1 - place));
    float* data = Upload({own_});
    Sum(data, 1, pair);
    EXPECT_THAT(Download(data, 1), Each(maker + 1 + (maker + 1) % kRanks + 1));
    Ok(ncclCommDestroy(pair));
  }
}

TEST_F(NcclTest, RanksShareAGpuOnlyWithHostIdsOfTheirOwn) {
  Ok(cudaSetDevice(0));
  ncclComm_t crowded = nullptr;
  EXPECT_EQ(ncclCommInitRank(&crowded, kRanks, IdFrom(0), rank_), ncclInvalidUsage);
  setenv("NCCL_HOSTID", std::to_string(rank_).c_str(), /*replace=*/1);
  Ok(ncclCommInitRank(&crowded, kRanks, IdFrom(0), rank_));
  unsetenv("NCCL_HOSTID");
  Ok(ncclCommDestroy(crowded));
}

}  // namespace
}  // namespace tessera::emulator

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  ::testing::InitGoogleTest(&argc, argv);
  const int result = RUN_ALL_TESTS();
  MPI_Finalize();
  return result;
}
