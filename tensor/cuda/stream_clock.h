#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "tessera/tensor/stream.h"

namespace tessera::cuda {

// Takes timestamps in a stream with the GPU's clock. The first one synchronizes the stream, to
// calibrate that clock against the host's.
class StreamClock {
 public:
  StreamClock(int gpu, cudaStream_t stream) : gpu_(gpu), stream_(stream) {}

  Stamp TakeStamp();

 private:
  class Reading;

  int gpu_;
  cudaStream_t stream_;
  // CUDA gives the time between two events as a float, which after a day is off by milliseconds. So
  // each is measured from a recent one.
  std::shared_ptr<Reading> origin_;
  double origin_queued_at_ = 0;
};

}  // namespace tessera::cuda
