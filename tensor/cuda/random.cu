#include "tessera/tensor/cuda/math.cuh"
#include "tessera/tensor/cuda/sweep.cuh"
#include "tessera/tensor/kernels/random.h"

namespace tessera::cuda {
namespace {

#include "tessera/tensor/kernels/random_math.inc"

template <typename T>
__global__ void DropoutKernel(RowSweep<kLanes<T>> sweep, const T* x, int64_t sample_rows,
                              kernels::DropoutMask mask, T* y) {
  sweep.ForEach([&](int64_t row, auto at) {
    const uint64_t key = mask.RowKey(row / sample_rows, row % sample_rows);
    const auto factors = at.FromIndex([&](int64_t i) { return mask.Factor(key, i); });
    at.Store(at.Load(x + row * sweep.columns()) * factors, y + row * sweep.columns());
  });
}

__global__ void FillRandomKernel(Sweep<kLanes<float>> sweep, kernels::Distribution distribution,
                                 float scale, uint64_t key, int64_t first_index, float* out) {
  const auto draw = [&](int64_t i) {
    const uint64_t bits = kernels::Mix(key, first_index + i);
    const float u = kernels::UnitInterval(bits);
    return distribution == kernels::Distribution::kNormal
               ? StandardNormal(u, kernels::UnitInterval(bits >> 32))
               : SymmetricUniform(u);
  };
  sweep.ForEach([&](auto at) { at.Store(at.FromIndex(draw) * scale, out); });
}

}  // namespace
}  // namespace tessera::cuda

namespace tessera::kernels {

void Dropout::RunOnCuda(const KernelContext& context) const {
  WithFloatType(x.dtype(), [&]<typename T>(T) {
    cuda::LaunchSweep(context, cuda::DropoutKernel<T>,
                      {x.rows(), x.columns(), cuda::AreAligned(x.data(), y.data())}, x.data<T>(),
                      x.shape()[1], mask, y.data<T>());
  });
}

void FillRandom::RunOnCuda(const KernelContext& context) const {
  cuda::LaunchSweep(context, cuda::FillRandomKernel, {out.elements(), cuda::AreAligned(out.data())},
                    distribution, scale, key, first_index, out.data<float>());
}

}  // namespace tessera::kernels
