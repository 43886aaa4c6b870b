#pragma once

#include <memory>
#include <set>
#include <string>

#include "tessera/tensor/backend.h"

namespace tessera::cuda {

// For `Backend::DescribeKernels`. The queues of a GPU add to them.
using KernelNotes = std::shared_ptr<std::set<std::string>>;

// A non-blocking stream on the GPU with this index. Each task gets an NVTX range of its name.
std::unique_ptr<Queue> NewStreamQueue(int gpu, StreamRole role, KernelNotes notes);

// Makes a GPU current on this thread. Every code path that calls the CUDA runtime begins with it: a
// thread that has chosen none would create a context on GPU 0, which is another rank's.
void SelectGpu(int gpu);

}  // namespace tessera::cuda
