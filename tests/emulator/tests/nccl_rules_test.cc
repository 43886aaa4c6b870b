// The rules that one rank can break on its own.
#include <nccl.h>

#include <cstdlib>

#include "tessera/tests/emulator/tests/fixture.h"

namespace tessera::emulator {
namespace {

class NcclRulesTest : public EmulatorTest {
 protected:
  ~NcclRulesTest() override {
    Ok(ncclCommDestroy(first_));
    Ok(ncclCommDestroy(second_));
  }

  static ncclComm_t Connect() {
    ncclUniqueId id;
    ncclComm_t communicator = nullptr;
    Ok(ncclGetUniqueId(&id));
    Ok(ncclCommInitRank(&communicator, 1, id, 0));
    return communicator;
  }

  // On one rank, this is a copy.
  static void Gather(const float* from, float* to, ncclComm_t communicator, cudaStream_t stream) {
    Ok(ncclAllGather(from, to, 1, ncclFloat, communicator, stream));
  }

  ncclComm_t first_ = Connect();
  ncclComm_t second_ = Connect();
  float* source_ = Upload({7});
  float* data_ = Fresh(3);
};

TEST_F(NcclRulesTest, NothingIsEnqueuedBeforeTheOutermostGroupEnds) {
  Ok(ncclGroupStart());
  Ok(ncclGroupStart());
  Gather(source_, data_, first_, stream_);
  Ok(ncclGroupEnd());
  EXPECT_THAT(Download(data_, 1), Each(IsNan()));
  Ok(ncclGroupEnd());
  EXPECT_THAT(Download(data_, 1), Each(7));
  EXPECT_EQ(ncclGroupEnd(), ncclInvalidUsage);
}

TEST_F(NcclRulesTest, AnNcclGroupJoinsItsStreams) {
  Ok(cudaMemsetAsync(source_, 0, sizeof(float), stream_));
  Ok(ncclGroupStart());
  Gather(source_, data_, first_, side_);
  Gather(source_, data_ + 1, first_, stream_);
  Ok(ncclGroupEnd());
  EXPECT_THAT(Download(data_, 2), Each(0));
}

TEST_F(NcclRulesTest, OneCommunicatorKeepsItsOrderAcrossStreams) {
  Gather(source_, data_, first_, side_);
  Gather(data_, data_ + 1, first_, stream_);
  EXPECT_THAT(Download(data_, 2), Each(7));
}

TEST_F(NcclRulesTest, TwoCommunicatorsMustBeOrdered) {
  Gather(source_, data_, first_, side_);
  EXPECT_DEATH(Gather(source_, data_ + 1, second_, stream_), "can deadlock");
  Ok(cudaEventRecord(event_, side_));
  Ok(cudaStreamWaitEvent(stream_, event_));
  Gather(source_, data_ + 1, second_, stream_);
  EXPECT_THAT(Download(data_, 2), Each(7));
  Gather(source_, data_, first_, side_);  // The host's wait has ordered this one.
}

TEST_F(NcclRulesTest, AnImplicitLaunchOrderOrdersTwoCommunicators) {
  setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", /*replace=*/1);
  Gather(source_, data_, first_, side_);
  Gather(data_, data_ + 1, second_, stream_);
  unsetenv("NCCL_LAUNCH_ORDER_IMPLICIT");
  EXPECT_THAT(Download(data_, 2), Each(7));
}

TEST_F(NcclRulesTest, BuffersFitTheirAllocationsAndOverlapOnlyInPlace) {
  EXPECT_DEATH(ncclAllGather(data_, source_, 2, ncclFloat, first_, stream_), "past its allocation");
  EXPECT_DEATH(ncclAllGather(data_ + 1, data_, 2, ncclFloat, first_, stream_), "not in place");
}

TEST_F(NcclRulesTest, ASendNeedsAPeerThatReceives) {
  EXPECT_EQ(ncclSend(source_, 1, ncclFloat, 1, first_, stream_), ncclInvalidArgument);
  EXPECT_DEATH(ncclSend(source_, 1, ncclFloat, 0, first_, stream_), "in the same group");
}

TEST_F(NcclRulesTest, AnAverageOfOneRankIsAFault) {
  EXPECT_DEATH(ncclAllReduce(data_, data_, 1, ncclFloat, ncclAvg, first_, stream_), "one rank");
}

}  // namespace
}  // namespace tessera::emulator
