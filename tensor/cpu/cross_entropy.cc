#include "tessera/tensor/kernels/cross_entropy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tessera/tensor/cpu/cross_entropy.cc"
#include "hwy/foreach_target.h"
#include "tessera/tensor/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

// Returns the loss of a row that is not ignored.
template <typename T>
float CrossEntropyOfRow(T* logits, int64_t classes, int64_t target, bool write_gradient) {
  // Sums of a whole vocabulary in one fp32 accumulator would lose digits.
  constexpr int64_t kBlock = 2048;
  const float largest = MaxOver(logits, classes);
  double sum = 0;
  for (int64_t first = 0; first < classes; first += kBlock) {
    sum += SumOver(std::min(kBlock, classes - first),
                   [&](auto at) { return Exp(at.Load(logits + first) - largest); });
  }
  const bool known = target < classes;
  const double shifted = known ? static_cast<float>(logits[target]) - largest : NAN;
  if (write_gradient) {
    const auto inverse = static_cast<float>(1 / sum);
    ForVectors(0, classes,
               [&](auto at) { at.Store(Exp(at.Load(logits) - largest) * inverse, logits); });
    if (known) logits[target] = static_cast<T>(static_cast<float>(std::exp(shifted) / sum - 1));
  }
  return static_cast<float>(std::log(sum) - shifted);
}

void RunCrossEntropy(const kernels::CrossEntropy& k, const KernelContext& context) {
  WithFloatType(k.logits.dtype(), [&]<typename T>(T) {
    ParallelForRows(context, k.logits.rows(), k.classes, [&](int64_t row) {
      T* logits = k.logits.data<T>() + row * k.logits.columns();
      const int64_t target = k.targets.data<int32_t>()[row];
      float* result = k.losses.data<float>() + 2 * row;
      const bool counts = target >= 0;
      result[0] = counts ? CrossEntropyOfRow(logits, k.classes, target, k.write_gradient) : 0;
      result[1] = counts ? 1 : 0;
      if (!counts && k.write_gradient) std::fill_n(logits, k.classes, T{});
    });
  });
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera {

TESSERA_CPU_DISPATCH(CrossEntropy)

}  // namespace tessera
#endif
