#include "tessera/tensor/kernels/experts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tessera/tensor/cpu/experts.cc"
#include "hwy/foreach_target.h"
#include "tessera/tensor/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

void RunGatherChoices(const kernels::GatherChoices& k, const KernelContext& context) {
  const int64_t width = k.x.columns();
  const int64_t choices = k.x.rows() * k.slots;
  WithFloatType(k.x.dtype(), [&]<typename T>(T) {
    ParallelForRows(context, k.order.elements(), width, [&](int64_t row) {
      const int64_t choice = k.order.data<int32_t>()[row];
      T* to = k.sorted.data<T>() + row * width;
      if (choice < 0 || choice >= choices) {
        std::fill_n(to, width, static_cast<T>(0.0F));
        return;
      }
      const T* from = k.x.data<T>() + choice / k.slots * width;
      const Real weight = k.weights ? k.weights.data<float>()[choice] : 1.0F;
      ForVectors(0, width, [=](auto at) { at.Store(weight * at.Load(from), to); });
    });
  });
}

void RunCombineChoices(const kernels::CombineChoices& k, const KernelContext& context) {
  const int64_t width = k.out.columns();
  const int64_t slots = k.rows.columns();
  const bool accumulate = k.out.accumulate();
  WithFloatType(k.out.dtype(), [&]<typename T>(T) {
    const T* sorted = k.sorted.data<T>();
    ParallelForRows(context, k.out.rows(), slots * width, [&](int64_t token) {
      const int32_t* rows = k.rows.data<int32_t>() + token * slots;
      const float* weights = k.weights ? k.weights.data<float>() + token * slots : nullptr;
      T* out = k.out.data<T>() + token * width;
      ForVectors(0, width, [=](auto at) {
        Real sum;
        for (int64_t slot = 0; slot < slots; ++slot) {
          if (rows[slot] == kernels::kRowOfWrongChoice) sum = NAN * sum;
          if (rows[slot] < 0) continue;
          const Real term = at.Load(sorted + rows[slot] * width);
          sum = sum + (weights != nullptr ? weights[slot] * term : term);
        }
        at.Store(accumulate ? at.Load(out) + sum : sum, out);
      });
    });
  });
}

void RunCombineChoicesBackward(const kernels::CombineChoicesBackward& k,
                               const KernelContext& context) {
  const int64_t width = k.out_gradient.columns();
  WithFloatType(k.out_gradient.dtype(), [&]<typename T>(T) {
    ParallelForRows(context, k.rows.elements(), width, [&](int64_t choice) {
      const int64_t row = k.rows.data<int32_t>()[choice];
      float& weight_gradient = k.weights_gradient.data<float>()[choice];
      weight_gradient = 0;
      if (row < 0) return;
      const T* gradient = k.out_gradient.data<T>() + choice / k.rows.columns() * width;
      const T* value = k.sorted.data<T>() + row * width;
      weight_gradient = SumOver(width, [=](auto at) { return at.Load(gradient) * at.Load(value); });
      if (!k.sorted_gradient) return;
      const Real weight = k.weights.data<float>()[choice];
      T* to = k.sorted_gradient.data<T>() + row * width;
      ForVectors(0, width, [=](auto at) { at.Store(weight * at.Load(gradient), to); });
    });
  });
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include <numeric>

namespace tessera {

TESSERA_CPU_DISPATCH(GatherChoices)
TESSERA_CPU_DISPATCH(CombineChoices)
TESSERA_CPU_DISPATCH(CombineChoicesBackward)

// A counting sort. The offsets start as each expert's end, and count down while its rows are filled
// from the last.
void kernels::SortByExpert::RunOnCpu(const KernelContext& /*context*/) const {
  const auto* chosen = choices.data<int32_t>();
  auto* next = offsets.data<int32_t>();
  const int64_t none = experts();
  const auto expert_of = [&](int64_t i) {
    return chosen[i] >= 0 && chosen[i] < none ? chosen[i] : none;
  };
  std::fill_n(next, none + 1, 0);
  for (int64_t i = 0; i < choices.elements(); ++i) ++next[expert_of(i)];
  std::partial_sum(next, next + none + 1, next);
  for (int64_t i = choices.elements() - 1; i >= 0; --i) {
    const int32_t row = --next[expert_of(i)];
    order.data<int32_t>()[row] = static_cast<int32_t>(i);
    const int32_t absent = chosen[i] == -1 ? -1 : kRowOfWrongChoice;
    rows.data<int32_t>()[i] = expert_of(i) == none ? absent : row;
  }
}

}  // namespace tessera
#endif
