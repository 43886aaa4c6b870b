#include <atomic>
#include <chrono>
#include <future>
#include <set>
#include <string>
#include <thread>

#include "tessera/tests/emulator/tests/fixture.h"

namespace tessera::emulator {
namespace {

class StreamTest : public EmulatorTest {
 protected:
  void Zero(cudaStream_t stream) { Ok(cudaMemsetAsync(value_, 0, sizeof(float), stream)); }
  float Read() { return Download(value_, 1).front(); }

  // Which of two unordered streams ran when.
  std::string RunTwoStreams() {
    std::string order;
    const auto log = [&](cudaStream_t stream, cudaHostFn_t function) {
      Ok(cudaLaunchHostFunc(stream, function, &order));
    };
    log(stream_, [](void* text) { *static_cast<std::string*>(text) += "first "; });
    log(side_, [](void* text) { *static_cast<std::string*>(text) += "second "; });
    Ok(cudaDeviceSynchronize());
    return order;
  }

  float* value_ = Fresh(1);
};

TEST_F(StreamTest, AnEventWaitOrdersTwoStreamsUnderEverySchedule) {
  for (uint64_t seed = 0; seed < 9; ++seed) {
    const ScopedSchedule schedule(Schedule::FromSeed(seed));
    value_ = Fresh(1);
    Zero(side_);
    Ok(cudaEventRecord(event_, side_));
    Ok(cudaStreamWaitEvent(stream_, event_));
    EXPECT_EQ(Read(), 0);
  }
}

TEST_F(StreamTest, AMissingEventWaitReadsNan) {
  Zero(side_);
  Ok(cudaEventRecord(event_, side_));
  EXPECT_THAT(Read(), IsNan());
}

TEST_F(StreamTest, AWaitTakesTheEventAsItIsAtTheCall) {
  Ok(cudaStreamWaitEvent(stream_, event_));
  Zero(side_);
  Ok(cudaEventRecord(event_, side_));
  EXPECT_THAT(Read(), IsNan());
}

TEST_F(StreamTest, TheScheduleDecidesTheOrderOfUnorderedStreams) {
  EXPECT_EQ(RunTwoStreams(), "second first ");
  {
    const ScopedSchedule eager({.streams = StreamOrder::kEager});
    EXPECT_EQ(RunTwoStreams(), "first second ");
  }
  const ScopedSchedule mixed({.streams = StreamOrder::kMixed});
  std::set<std::string> orders;
  for (int i = 0; i < 64; ++i) orders.insert(RunTwoStreams());
  EXPECT_EQ(orders.size(), 2);
}

TEST_F(StreamTest, EagerWorkRunsUnasked) {
  const ScopedSchedule eager({.streams = StreamOrder::kEager});
  std::promise<void> ran;
  Ok(cudaLaunchHostFunc(
      stream_, [](void* promise) { static_cast<std::promise<void>*>(promise)->set_value(); },
      &ran));
  EXPECT_EQ(ran.get_future().wait_for(std::chrono::seconds(60)), std::future_status::ready);
  Ok(cudaStreamSynchronize(stream_));
}

TEST_F(StreamTest, StreamZeroIsAFault) { EXPECT_DEATH(Zero(nullptr), "stream 0"); }

TEST_F(StreamTest, AHostCallbackMustNotCallCuda) {
  EXPECT_DEATH(
      {
        cudaLaunchHostFunc(stream_, [](void* /*data*/) { cudaFree(nullptr); }, nullptr);
        cudaStreamSynchronize(stream_);
      },
      "a host callback called CUDA");
}

TEST_F(StreamTest, PollingMakesWorkRunAndNeverWaitsForIt) {
  std::promise<void> gate;
  std::future<void> opened = gate.get_future();
  Ok(cudaLaunchHostFunc(
      stream_, [](void* future) { static_cast<std::future<void>*>(future)->wait(); }, &opened));
  Ok(cudaEventRecord(event_, stream_));
  for (int i = 0; i < 100; ++i) EXPECT_EQ(cudaEventQuery(event_), cudaErrorNotReady);
  gate.set_value();
  while (cudaEventQuery(event_) == cudaErrorNotReady) continue;
}

TEST_F(StreamTest, AHostThatRunsFarAheadIsHeldBack) {
  Zero(side_);
  Ok(cudaEventRecord(event_, side_));
  for (int i = 0; i < 5000; ++i) Zero(side_);
  EXPECT_EQ(cudaEventQuery(event_), cudaSuccess);
}

TEST_F(StreamTest, TimingNeedsCompletedEventsWithTiming) {
  cudaEvent_t timed = nullptr;
  Ok(cudaEventCreateWithFlags(&timed, cudaEventDefault));
  float milliseconds = -1;
  Ok(cudaEventRecord(event_, stream_));
  Ok(cudaEventRecord(timed, stream_));
  EXPECT_EQ(cudaEventElapsedTime(&milliseconds, event_, timed), cudaErrorInvalidResourceHandle);
  EXPECT_EQ(cudaEventElapsedTime(&milliseconds, timed, timed), cudaErrorNotReady);
  Ok(cudaEventSynchronize(timed));
  Ok(cudaEventElapsedTime(&milliseconds, timed, timed));
  EXPECT_EQ(milliseconds, 0);
  Ok(cudaEventDestroy(timed));
}

TEST_F(StreamTest, AnEventBelongsToTheGpuOfTheThreadThatMadeIt) {
  Ok(cudaSetDevice(1));
  cudaEvent_t foreign = nullptr;
  Ok(cudaEventCreateWithFlags(&foreign, cudaEventDisableTiming));
  EXPECT_EQ(cudaEventRecord(foreign, stream_), cudaErrorInvalidResourceHandle);
  Ok(cudaEventDestroy(foreign));
}

TEST_F(StreamTest, ALaunchIntoAFullQueueBlocksOnlyUntilThereIsRoom) {
  const ScopedSchedule schedule({.queue_depth = 8});
  std::atomic<int> finished = 0;
  std::atomic<bool> open = false;
  const auto count = [](void* counter) { ++*static_cast<std::atomic<int>*>(counter); };
  const auto gate = [](void* flag) {
    while (!*static_cast<std::atomic<bool>*>(flag)) std::this_thread::yield();
  };
  Ok(cudaLaunchHostFunc(stream_, count, &finished));
  Ok(cudaLaunchHostFunc(stream_, gate, &open));
  for (int launch = 2; launch < 8; ++launch) Ok(cudaLaunchHostFunc(stream_, count, &finished));
  EXPECT_EQ(finished, 0);
  Ok(cudaLaunchHostFunc(stream_, count, &finished));
  EXPECT_EQ(finished, 1);
  open = true;
  Ok(cudaStreamSynchronize(stream_));
}

TEST_F(StreamTest, CountsCallsOfTheProcessAndWaitsOfTheThread) {
  ResetCallCounts();
  Ok(cudaFree(nullptr));
  void* memory = nullptr;
  Ok(cudaMalloc(&memory, 4));
  Ok(cudaFree(memory));
  Ok(cudaMemcpyAsync(value_, Pinned(1), sizeof(float), cudaMemcpyHostToDevice, stream_));
  Read();
  Ok(cudaStreamQuery(stream_));
  std::thread([this] {
    Ok(cudaEventSynchronize(event_));
    Ok(cudaEventQuery(event_));
    Ok(cudaDeviceSynchronize());
  }).join();
  const CallCounts counts = CountCalls();
  EXPECT_EQ(counts.device_allocations, 1);
  EXPECT_EQ(counts.device_frees, 1);
  EXPECT_EQ(counts.pinned_allocations, 1);
  EXPECT_EQ(counts.pageable_copies, 1);
  EXPECT_EQ(counts.device_synchronizes, 1);
  EXPECT_EQ(counts.waits, 1);
  EXPECT_EQ(counts.polls, 1);
}

}  // namespace
}  // namespace tessera::emulator
