#include "tessera/tensor/cuda/stream_clock.h"

#include <utility>

#include "tessera/tensor/cuda/check.h"
#include "tessera/tensor/cuda/driver_call.h"
#include "tessera/tensor/cuda/queue.h"

namespace tessera::cuda {

class StreamClock::Reading {
 public:
  Reading(int gpu, cudaStream_t stream, std::shared_ptr<Reading> origin)
      : gpu_(gpu), origin_(std::move(origin)) {
    const DriverCall call("record an event");
    SelectGpu(gpu);
    cudaEvent_t event = nullptr;
    Check(cudaEventCreateWithFlags(&event, cudaEventBlockingSync), "create an event");
    event_.reset(event, [](cudaEvent_t spent) {
      const DriverCall destruction("destroy an event");
      Report(cudaEventDestroy(spent), "destroy an event");
    });
    Check(cudaEventRecord(event, stream), "record an event");
    if (origin_ != nullptr) return;
    Check(cudaEventSynchronize(event), "finish its queued work");
    seconds_ = Now();
  }

  double Seconds() {
    if (origin_ == nullptr) return seconds_;
    const DriverCall call("finish its queued work");
    SelectGpu(gpu_);
    float milliseconds = 0;
    const auto measure = [&] {
      return cudaEventElapsedTime(&milliseconds, origin_->event_.get(), event_.get());
    };
    cudaError_t status = measure();
    if (status == cudaErrorNotReady) {
      cudaGetLastError();
      Check(cudaEventSynchronize(event_.get()), "finish its queued work");
      status = measure();
    }
    Check(status, "time an operation");
    seconds_ = origin_->Seconds() + milliseconds / 1000.0;
    origin_.reset();
    return seconds_;
  }

 private:
  int gpu_;
  std::shared_ptr<CUevent_st> event_;
  std::shared_ptr<Reading> origin_;  // Null once `seconds_` is known.
  double seconds_ = 0;
};

Stamp StreamClock::TakeStamp() {
  constexpr double kOriginSeconds = 10;
  const auto reading = std::make_shared<Reading>(gpu_, stream_, origin_);
  if (origin_ == nullptr || Now() - origin_queued_at_ > kOriginSeconds) {
    origin_ = reading;
    origin_queued_at_ = Now();
  }
  return [reading] { return reading->Seconds(); };
}

}  // namespace tessera::cuda
