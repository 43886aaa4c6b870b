// The CUDA runtime: streams and events.
#include <chrono>
#include <memory>
#include <mutex>

#include "tessera/tests/emulator/counters.h"
#include "tessera/tests/emulator/cuda_context.h"
#include "tessera/tests/emulator/injected_faults.h"

// Work that is still queued keeps the stream alive when its handle is destroyed.
struct CUstream_st {
  std::shared_ptr<tessera::emulator::Stream> stream;
};

struct CUevent_st {
  struct Record {
    tessera::emulator::Point point;
    std::shared_ptr<std::chrono::steady_clock::time_point> time;  // Null without timing.
  };

  Record Latest() {
    tessera::emulator::CheckCaller();
    const std::lock_guard lock(mutex);
    return record;
  }

  const int gpu;
  const bool timed;
  const bool sleeps;
  std::mutex mutex;
  Record record;
};

namespace tessera::emulator {
namespace {

cudaError_t WaitOnHost(const Point& point) {
  Count(&CallCounts::waits);
  Scheduler::Get().Synchronize(point);
  return cudaSuccess;
}

cudaError_t PollOnHost(const Point& point) {
  Count(&CallCounts::polls);
  return Scheduler::Get().Query(point) ? cudaSuccess : cudaErrorNotReady;
}

}  // namespace

Stream& StreamOf(cudaStream_t handle) {
  CheckCaller();
  if (handle == nullptr || handle == cudaStreamLegacy || handle == cudaStreamPerThread) {
    Fault("work was given to stream 0, which does not wait for non-blocking streams");
  }
  return *handle->stream;
}

extern "C" {

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least != nullptr) *least = 0;
  if (greatest != nullptr) *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  int gpu = 0;
  if (const cudaError_t error = cudaGetDevice(&gpu)) return error;
  *stream = new CUstream_st{std::make_shared<Stream>(gpu)};
  return cudaSuccess;
}

// A priority is only a hint, on which no result may depend.
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  StreamOf(stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return WaitOnHost(Scheduler::Get().End(StreamOf(stream)));
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return PollOnHost(Scheduler::Get().End(StreamOf(stream)));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  Scheduler::Get().Wait(StreamOf(stream), event->Latest().point);
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  Scheduler::Get().Submit(StreamOf(stream), [=] { function(data); });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new CUevent_st{.gpu = CurrentGpu(),
                          .timed = (flags & cudaEventDisableTiming) == 0,
                          .sleeps = (flags & cudaEventBlockingSync) != 0};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  CheckCaller();
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  Stream& stream = StreamOf(handle);
  if (event->gpu != stream.gpu) {
    return Fail(cudaErrorInvalidResourceHandle, "an event of GPU ", event->gpu,
                " cannot be recorded on a stream of GPU ", stream.gpu);
  }
  CUevent_st::Record record;
  if (event->timed) {
    using Clock = std::chrono::steady_clock;
    record.time = std::make_shared<Clock::time_point>();
    Scheduler::Get().Submit(stream, [time = record.time] { *time = Clock::now(); });
  }
  record.point = Scheduler::Get().End(stream);
  const std::lock_guard lock(event->mutex);
  event->record = std::move(record);
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  BlockIf(InjectedFault::kStuckEventWait);
  if (IsInjected(InjectedFault::kStuckDriver)) HangDriver();
  if (!event->sleeps) Count(&CallCounts::spinning_waits);
  return WaitOnHost(event->Latest().point);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  BlockIf(InjectedFault::kStuckEventQuery);
  return PollOnHost(event->Latest().point);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const CUevent_st::Record first = start->Latest();
  const CUevent_st::Record last = end->Latest();
  if (first.time == nullptr || last.time == nullptr) {
    return Fail(cudaErrorInvalidResourceHandle, "only recorded events with timing have a time");
  }
  if (!Scheduler::Get().Query(first.point) || !Scheduler::Get().Query(last.point)) {
    return cudaErrorNotReady;
  }
  *milliseconds = std::chrono::duration<float, std::milli>(*last.time - *first.time).count();
  return cudaSuccess;
}

}  // extern "C"
}  // namespace tessera::emulator
