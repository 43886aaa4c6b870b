#include <array>

#include "tessera/tensor/cuda/launch.cuh"
#include "tessera/tensor/kernels/documents.h"

namespace tessera::cuda {
namespace {

// A block takes a sample, and a thread a stretch of `stretch` tokens. A document that reaches into
// a stretch starts at the last boundary that any earlier thread has found.
__global__ void DocumentStartsKernel(const int32_t* ids, int64_t length, int64_t stretch,
                                     int32_t* starts) {
  __shared__ std::array<int32_t, kBlockThreads> last_boundaries;
  ids += blockIdx.x * length;
  starts += blockIdx.x * length;
  const int64_t begin = threadIdx.x * stretch;
  const int64_t end = begin + stretch < length ? begin + stretch : length;
  const auto advance = [&](int32_t start, int64_t position) {
    const bool is_boundary = position > 0 && ids[position] != ids[position - 1];
    return is_boundary ? static_cast<int32_t>(position) : start;
  };

  int32_t start = 0;
  for (int64_t position = begin; position < end; ++position) start = advance(start, position);
  last_boundaries[threadIdx.x] = start;
  __syncthreads();

  start = 0;
  for (unsigned i = threadIdx.x; i > 0 && start == 0; --i) start = last_boundaries[i - 1];
  for (int64_t position = begin; position < end; ++position) {
    start = advance(start, position);
    starts[position] = start;
  }
}

}  // namespace
}  // namespace tessera::cuda

namespace tessera::kernels {

void DocumentStarts::RunOnCuda(const KernelContext& context) const {
  if (ids.elements() == 0) return;
  cuda::LaunchKernel(context, cuda::DocumentStartsKernel, {.blocks = ids.rows()},
                     ids.data<int32_t>(), ids.columns(),
                     CeilDiv(ids.columns(), cuda::kBlockThreads), starts.data<int32_t>());
}

}  // namespace tessera::kernels
