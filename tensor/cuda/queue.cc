#include "tessera/tensor/cuda/queue.h"

#include <nvtx3/nvToolsExt.h>

#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "tessera/tensor/cuda/blas_lt.h"
#include "tessera/tensor/cuda/check.h"
#include "tessera/tensor/cuda/context.h"
#include "tessera/tensor/cuda/cudnn_convolution.h"
#include "tessera/tensor/cuda/driver_call.h"
#include "tessera/tensor/cuda/fused_attention.h"
#include "tessera/tensor/cuda/grouped_gemm.h"
#include "tessera/tensor/cuda/stream_clock.h"

namespace tessera::cuda {
namespace {

// The idle events of one queue, shared with its markers, which may be destroyed later and on any
// thread. An event may be recorded again while a wait for it is queued: the wait captured its
// earlier state.
class EventPool {
 public:
  explicit EventPool(int gpu) : gpu_(gpu) {}
  ~EventPool() {
    const DriverCall call("destroy its events");
    Report(cudaSetDevice(gpu_), "select a GPU");
    for (cudaEvent_t event : idle_) Report(cudaEventDestroy(event), "destroy an event");
  }

  int gpu() const { return gpu_; }

  cudaEvent_t Take() {
    const std::lock_guard lock(mutex_);
    cudaEvent_t event = nullptr;
    if (idle_.empty()) {
      // Otherwise a wait spins, on a core that the CPU optimizer or NCCL's proxy thread could use.
      Check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync),
            "create an event");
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
    const DriverCall call("finish its queued work");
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
  StreamQueue(int gpu, StreamRole role, KernelNotes notes)
      : gpu_(gpu),
        events_(std::make_shared<EventPool>(gpu)),
        stream_(NewStream(gpu, role)),
        clock_(gpu, stream_),
        libraries_(std::in_place, stream_, std::move(notes)) {}

  ~StreamQueue() override {
    const DriverCall call("destroy a stream");
    Report(cudaSetDevice(gpu_), "select a GPU");
    Report(cudaStreamSynchronize(stream_), "finish its queued work");
    libraries_.reset();
    Report(cudaStreamDestroy(stream_), "destroy a stream");
  }

  void Submit(const char* name, KernelTask task) override {
    const DriverCall call("take a launch");
    SelectGpu(gpu_);
    nvtxRangePushA(name);
    const absl::Cleanup end_range = [] { nvtxRangePop(); };
    NativeContext native{stream_,
                         &libraries_->blas,
                         &libraries_->blas_lt,
                         &libraries_->fused_attention,
                         &libraries_->cudnn_convolution,
                         &libraries_->grouped_gemms};
    task({.native = &native});
  }

  std::shared_ptr<const Marker> Record() override {
    const DriverCall call("record an event");
    SelectGpu(gpu_);
    auto marker = std::make_shared<EventMarker>(events_);
    Check(cudaEventRecord(marker->event(), stream_), "record an event");
    return marker;
  }

  void Wait(std::shared_ptr<const Marker> marker) override {
    const auto* on_gpu = dynamic_cast<const EventMarker*>(marker.get());
    if (on_gpu == nullptr) return marker->Synchronize();
    const DriverCall call("queue a wait");
    SelectGpu(gpu_);
    Check(cudaStreamWaitEvent(stream_, on_gpu->event(), cudaEventWaitDefault), "queue a wait");
  }

  Stamp TakeStamp() override { return clock_.TakeStamp(); }

 private:
  struct Libraries {
    Libraries(cudaStream_t stream, KernelNotes notes)
        : blas(stream),
          cudnn(stream),
          fused_attention(cudnn, notes),
          cudnn_convolution(cudnn, notes),
          grouped_gemms(std::move(notes)) {}

    Blas blas;
    BlasLt blas_lt;
    LazyCudnn cudnn;  // It outlives the plans of the next two.
    FusedAttention fused_attention;
    CudnnConvolution cudnn_convolution;
    GroupedGemms grouped_gemms;
  };

  int gpu_;
  std::shared_ptr<EventPool> events_;
  cudaStream_t stream_;
  StreamClock clock_;
  std::optional<Libraries> libraries_;  // Optional, to destroy them before their stream.
};

}  // namespace

std::unique_ptr<Queue> NewStreamQueue(int gpu, StreamRole role, KernelNotes notes) {
  const DriverCall call("create a stream");
  return std::make_unique<StreamQueue>(gpu, role, std::move(notes));
}

cudaStream_t StreamOf(const KernelContext& context) { return NativeOf(context).stream; }

void SelectGpu(int gpu) { Check(cudaSetDevice(gpu), "select a GPU"); }

}  // namespace tessera::cuda
