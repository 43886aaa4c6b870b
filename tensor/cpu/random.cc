#include "tessera/tensor/kernels/random.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tessera/tensor/cpu/random.cc"
#include "hwy/foreach_target.h"
#include "tessera/tensor/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

#include "tessera/tensor/kernels/random_math.inc"

void RunDropout(const kernels::Dropout& k, const KernelContext& context) {
  const int64_t rows = k.x.shape()[1];
  const int64_t columns = k.x.columns();
  WithFloatType(k.x.dtype(), [&]<typename T>(T) {
    ParallelForRows(context, k.x.rows(), columns, [&](int64_t row) {
      const uint64_t key = k.mask.RowKey(row / rows, row % rows);
      ForVectors(0, columns, [&](auto at) {
        const Real factor = FromIndex(at, [&](int64_t i) { return k.mask.Factor(key, i); });
        at.Store(at.Load(k.x.data<T>() + row * columns) * factor, k.y.data<T>() + row * columns);
      });
    });
  });
}

void RunFillRandom(const kernels::FillRandom& k, const KernelContext& context) {
  ParallelForVectors(context, k.out.elements(), [&](auto at) {
    const auto draw = [&](int shift) {
      return FromIndex(at, [&](int64_t i) {
        return kernels::UnitInterval(kernels::Mix(k.key, k.first_index + i) >> shift);
      });
    };
    const Real value = k.distribution == kernels::Distribution::kNormal
                           ? StandardNormal(draw(0), draw(32))
                           : SymmetricUniform(draw(0));
    at.Store(value * k.scale, k.out.data<float>());
  });
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera {

TESSERA_CPU_DISPATCH(Dropout)
TESSERA_CPU_DISPATCH(FillRandom)

}  // namespace tessera
#endif
