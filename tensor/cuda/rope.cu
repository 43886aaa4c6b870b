#include "tessera/tensor/cuda/sweep.cuh"
#include "tessera/tensor/kernels/rope.h"

namespace tessera::cuda {
namespace {

// A row of the sweep is the first half of the rotated part of one head.
template <typename T>
__global__ void RopeKernel(RowSweep<kLanes<T>> sweep, const T* x, const float* table, int64_t heads,
                           int64_t head_dim, int64_t length, int64_t stride, float direction,
                           T* y) {
  const int64_t half = sweep.columns();
  sweep.ForEach([&](int64_t head, auto at) {
    const int64_t token = head / heads;
    const float* angles = table + token % length * 2 * half;
    const int64_t start = token * stride + head % heads * head_dim;
    const auto a = at.Load(x + start);
    const auto b = at.Load(x + start + half);
    const auto cosine = at.Load(angles);
    const auto sine = at.Load(angles + half) * direction;
    at.Store(a * cosine - b * sine, y + start);
    at.Store(b * cosine + a * sine, y + start + half);
  });
}

}  // namespace
}  // namespace tessera::cuda

namespace tessera::kernels {

void Rope::RunOnCuda(const KernelContext& context) const {
  if (x.elements() == 0) return;
  const int64_t heads = (x.columns() - spare_columns) / head_dim;
  WithFloatType(x.dtype(), [&]<typename T>(T) {
    const bool aligned = cuda::AreAligned(x.data(), table.data(), y.data()) &&
                         x.columns() % cuda::kLanes<T> == 0 && head_dim % cuda::kLanes<T> == 0;
    cuda::LaunchSweep(context, cuda::RopeKernel<T>,
                      {x.rows() * heads, table.columns() / 2, aligned}, x.data<T>(),
                      table.data<float>(), heads, head_dim, table.rows(), x.columns(),
                      inverse ? -1.0F : 1.0F, y.data<T>());
  });
}

}  // namespace tessera::kernels
