#include "tessera/tensor/kernels/activation.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tessera/tensor/cpu/activation.cc"
#include "hwy/foreach_target.h"
#include "tessera/tensor/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

#include "tessera/tensor/kernels/activation_math.inc"

void RunGeluForward(const kernels::GeluForward& k, const KernelContext& context) {
  WithFloatType(k.x.dtype(), [&]<typename T>(T) {
    ParallelForVectors(context, k.x.elements(),
                       [&](auto at) { at.Store(Gelu(at.Load(k.x.data<T>())), k.y.data<T>()); });
  });
}

void RunGeluBackward(const kernels::GeluBackward& k, const KernelContext& context) {
  WithFloatType(k.x.dtype(), [&]<typename T>(T) {
    ParallelForVectors(context, k.x.elements(), [&](auto at) {
      at.Store(at.Load(k.y_gradient.data<T>()) * GeluSlope(at.Load(k.x.data<T>())),
               k.x_gradient.data<T>());
    });
  });
}

void RunSwiGluForward(const kernels::SwiGluForward& k, const KernelContext& context) {
  WithFloatType(k.gate.dtype(), [&]<typename T>(T) {
    ParallelForVectors(context, k.gate.elements(), [&](auto at) {
      at.Store(SwiGlu(at.Load(k.gate.data<T>()), at.Load(k.up.data<T>())), k.y.data<T>());
    });
  });
}

void RunSwiGluBackward(const kernels::SwiGluBackward& k, const KernelContext& context) {
  WithFloatType(k.gate.dtype(), [&]<typename T>(T) {
    ParallelForVectors(context, k.gate.elements(), [&](auto at) {
      const SwiGluGradients gradients = SwiGluGradient(
          at.Load(k.gate.data<T>()), at.Load(k.up.data<T>()), at.Load(k.y_gradient.data<T>()));
      at.Store(gradients.gate, k.gate_gradient.data<T>());
      at.Store(gradients.up, k.up_gradient.data<T>());
    });
  });
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera {

TESSERA_CPU_DISPATCH(GeluForward)
TESSERA_CPU_DISPATCH(GeluBackward)
TESSERA_CPU_DISPATCH(SwiGluForward)
TESSERA_CPU_DISPATCH(SwiGluBackward)

}  // namespace tessera
#endif
