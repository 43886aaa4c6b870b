#include "tessera/tensor/kernels/rope.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tessera/tensor/cpu/rope.cc"
#include "hwy/foreach_target.h"
#include "tessera/tensor/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

void RunRope(const kernels::Rope& k, const KernelContext& context) {
  const int64_t width = k.x.columns();
  const int64_t length = k.table.rows();
  const int64_t head_dim = k.head_dim;
  const int64_t half = k.table.columns() / 2;
  const float direction = k.inverse ? -1.0F : 1.0F;
  WithFloatType(k.x.dtype(), [&]<typename T>(T) {
    ParallelForRows(context, k.x.rows(), width, [&](int64_t row) {
      const float* angles = k.table.data<float>() + row % length * 2 * half;
      const int64_t end = (row + 1) * width - k.spare_columns;
      ForVectors(0, half, [&](auto at) {
        const Real cosine = at.Load(angles);
        const Real sine = at.Load(angles + half) * direction;
        for (int64_t head = row * width; head < end; head += head_dim) {
          const Real a = at.Load(k.x.data<T>() + head);
          const Real b = at.Load(k.x.data<T>() + head + half);
          at.Store(a * cosine - b * sine, k.y.data<T>() + head);
          at.Store(b * cosine + a * sine, k.y.data<T>() + head + half);
        }
      });
    });
  });
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera {

TESSERA_CPU_DISPATCH(Rope)

}  // namespace tessera
#endif
