#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "tessera/tensor/stream.h"

namespace tessera::cuda {

// Stamps a stream by the GPU's own clock. The first stamp ties that to the host's, for which it
// waits for the stream.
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
