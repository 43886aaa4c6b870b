#pragma once

#include <memory>

#include "tessera/tensor/backend.h"

namespace tessera::cuda {

// A non-blocking stream on the GPU with this index. Each task gets an NVTX range of its name.
std::unique_ptr<Queue> NewStreamQueue(int gpu, StreamRole role);

// Makes a GPU current on this thread. Every way into the runtime begins with it: a thread that has
// chosen none would create a context on GPU 0, which is another rank's.
void SelectGpu(int gpu);

}  // namespace tessera::cuda
