#include "tessera/tensor/cuda/queue.h"

#include <nvtx3/nvToolsExt.h>

#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "tessera/tensor/cuda/check.h"
#include "tessera/tensor/cuda/context.h"

namespace tessera::cuda {
namespace {

// The idle events of one queue, shared with its markers, which may die later and on any thread.
// An event may be recorded again while a wait for it is queued: the wait took it as it was.
class EventPool {
 public:
  explicit EventPool(int gpu) : gpu_(gpu) {}
  ~EventPool() {
    Report(cudaSetDevice(gpu_), "select a GPU");
    for (cudaEvent_t event : idle_) Report(cudaEventDestroy(event), "destroy an event");
  }

  int gpu() const { return gpu_; }

  cudaEvent_t Take() {
    const std::lock_guard lock(mutex_);
    cudaEvent_t event = nullptr;
    if (idle_.empty()) {
      Check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
    } else {
      event = idle_.back();
      idle_.pop_back();
    }
    return event;
  }

  void Return(cudaEvent_t event) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(event);
  }

 private:
  int gpu_;
  std::mutex mutex_;
  std::vector<cudaEvent_t> idle_;
};

class EventMarker : public Marker {
 public:
  explicit EventMarker(std::shared_ptr<EventPool> pool)
      : pool_(std::move(pool)), event_(pool_->Take()) {}
  ~EventMarker() override { pool_->Return(event_); }

  cudaEvent_t event() const { return event_; }

  bool Done() const override {
    cudaError_t status = cudaSetDevice(pool_->gpu());
    if (status == cudaSuccess) status = cudaEventQuery(event_);
    // A fault is sticky, so `Synchronize` will still find it.
    if (status != cudaSuccess) cudaGetLastError();
    return status != cudaErrorNotReady;
  }

  void Synchronize() const override {
    SelectGpu(pool_->gpu());
    Check(cudaEventSynchronize(event_), "finish its queued work");
  }

 private:
  std::shared_ptr<EventPool> pool_;
  cudaEvent_t event_;
};

cudaStream_t NewStream(int gpu, StreamRole role) {
  SelectGpu(gpu);
  int least = 0;
  int greatest = 0;
  Check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "list stream priorities");
  // A collective that waits for a free multiprocessor here holds up every other rank too.
  const int priority = role == StreamRole::kCommunication ? greatest : least;
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority), "create a stream");
  return stream;
}

class StreamQueue : public Queue {
 public:
  StreamQueue(int gpu, StreamRole role)
      : gpu_(gpu),
        events_(std::make_shared<EventPool>(gpu)),
        stream_(NewStream(gpu, role)),
        blas_(stream_) {}

  ~StreamQueue() override {
    Report(cudaSetDevice(gpu_), "select a GPU");
    Report(cudaStreamSynchronize(stream_), "finish its queued work");
    blas_.reset();
    Report(cudaStreamDestroy(stream_), "destroy a stream");
  }

  void Submit(const char* name, KernelTask task) override {
    SelectGpu(gpu_);
    nvtxRangePushA(name);
    const absl::Cleanup end_range = [] { nvtxRangePop(); };
    NativeContext native{.stream = stream_, .blas = &*blas_};
    task({.native = &native});
  }

  std::shared_ptr<const Marker> Record() override {
    SelectGpu(gpu_);
    auto marker = std::make_shared<EventMarker>(events_);
    Check(cudaEventRecord(marker->event(), stream_), "record an event");
    return marker;
  }

  void Wait(std::shared_ptr<const Marker> marker) override {
    const auto* on_gpu = dynamic_cast<const EventMarker*>(marker.get());
    if (on_gpu == nullptr) return marker->Synchronize();
    SelectGpu(gpu_);
    Check(cudaStreamWaitEvent(stream_, on_gpu->event(), cudaEventWaitDefault), "queue a wait");
  }

  // The GPU's clock is tied to the host's by the first stamp, which waits for the stream.
  Stamp TakeStamp() override {
    if (origin_ == nullptr) {
      origin_ = RecordTimedEvent();
      Check(cudaEventSynchronize(origin_.get()), "finish its queued work");
      origin_seconds_ = Now();
    }
    return [origin = origin_, seconds = origin_seconds_, event = RecordTimedEvent()] {
      Check(cudaEventSynchronize(event.get()), "finish its queued work");
      float milliseconds = 0;
      Check(cudaEventElapsedTime(&milliseconds, origin.get(), event.get()), "time an operation");
      return seconds + milliseconds / 1000.0;
    };
  }

 private:
  std::shared_ptr<CUevent_st> RecordTimedEvent() const {
    SelectGpu(gpu_);
    cudaEvent_t event = nullptr;
    Check(cudaEventCreateWithFlags(&event, cudaEventDefault), "create an event");
    std::shared_ptr<CUevent_st> owned(
        event, [](cudaEvent_t spent) { Report(cudaEventDestroy(spent), "destroy an event"); });
    Check(cudaEventRecord(event, stream_), "record an event");
    return owned;
  }

  int gpu_;
  std::shared_ptr<EventPool> events_;
  cudaStream_t stream_;
  std::optional<Blas> blas_;  // Empty only so that it can go before its stream.
  std::shared_ptr<CUevent_st> origin_;
  double origin_seconds_ = 0;
};

}  // namespace

std::unique_ptr<Queue> NewStreamQueue(int gpu, StreamRole role) {
  return std::make_unique<StreamQueue>(gpu, role);
}

cudaStream_t StreamOf(const KernelContext& context) {
  return static_cast<const NativeContext*>(context.native)->stream;
}

void SelectGpu(int gpu) { Check(cudaSetDevice(gpu), "select a GPU"); }

}  // namespace tessera::cuda
