#include "tessera/tensor/kernels/elementwise.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tessera/tensor/cpu/elementwise.cc"
#include "hwy/foreach_target.h"
#include "tessera/tensor/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

// Iterates over `count` elements together with an operand that repeats with `period`. Calls
// `body(start, at)`, where `at` indexes the short operand, and the long ones from `start` on.
template <typename Body>
void ForRepeats(const KernelContext& context, int64_t count, int64_t period, Body body) {
  ParallelFor(context, count, kGrainElements, [&](int64_t begin, int64_t end, int /*thread*/) {
    for (int64_t start = begin / period * period; start < end; start += period) {
      ForVectors(std::max(begin, start) - start, std::min(end - start, period),
                 [&](auto at) { body(start, at); });
    }
  });
}

template <typename X, typename Result>
void ScaleAddAs(const kernels::ScaleAdd& k, const KernelContext& context, float factor) {
  const X* x = k.x.data<X>();
  Result* out = k.out.data<Result>();
  if (!k.addend) {
    ParallelForVectors(context, k.x.elements(),
                       [=](auto at) { at.Store(at.Load(x) * factor, out); });
    return;
  }
  WithFloatType(k.addend.dtype(), [&]<typename Addend>(Addend) {
    const auto* addend = k.addend.data<Addend>();
    ForRepeats(context, k.x.elements(), k.addend.elements(), [=](int64_t start, auto at) {
      at.Store(at.Load(x + start) * factor + at.Load(addend), out + start);
    });
  });
}

void RunScaleAdd(const kernels::ScaleAdd& k, const KernelContext& context) {
  const float factor = k.scale ? k.factor * *k.scale.data<float>() : k.factor;
  if (factor == 1 && !k.addend && k.x.data() == k.out.data()) return;
  WithFloatType(k.x.dtype(), [&]<typename X>(X) {
    WithFloatType(k.out.dtype(),
                  [&]<typename Result>(Result) { ScaleAddAs<X, Result>(k, context, factor); });
  });
}

void RunMultiply(const kernels::Multiply& k, const KernelContext& context) {
  WithFloatType(k.x.dtype(), [&]<typename T>(T) {
    ForRepeats(context, k.x.elements(), k.y.elements(), [&](int64_t start, auto at) {
      at.Store(at.Load(k.x.data<T>() + start) * at.Load(k.y.data<T>()), k.out.data<T>() + start);
    });
  });
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera {

TESSERA_CPU_DISPATCH(ScaleAdd)
TESSERA_CPU_DISPATCH(Multiply)

}  // namespace tessera
#endif
