#include "tessera/tensor/kernels/embedding.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tessera/tensor/cpu/embedding.cc"
#include "hwy/foreach_target.h"
#include "tessera/tensor/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

void RunEmbeddingForward(const kernels::EmbeddingForward& k, const KernelContext& context) {
  const int64_t entries = k.table.rows();
  const int64_t width = k.table.columns();
  WithFloatType(k.table.dtype(), [&]<typename T>(T) {
    ParallelForRows(context, k.indices.elements(), width, [&](int64_t row) {
      const int64_t index = k.indices.data<int32_t>()[row];
      T* out = k.out.data<T>() + row * width;
      if (index >= 0 && index < entries) {
        std::copy_n(k.table.data<T>() + index * width, width, out);
      } else {
        const bool is_remote = index >= -k.entries_before && index < entries + k.entries_after;
        std::fill_n(out, width, static_cast<T>(is_remote ? 0.0F : NAN));
      }
    });
  });
}

// Each thread owns a range of the table's entries, so no two write the same row.
void RunEmbeddingBackward(const kernels::EmbeddingBackward& k, const KernelContext& context) {
  const int64_t width = k.table_gradient.columns();
  WithFloatType(k.out_gradient.dtype(), [&]<typename T>(T) {
    ParallelFor(context, k.table_gradient.rows(), 1, [&](int64_t begin, int64_t end, int) {
      if (!k.table_gradient.accumulate()) {
        std::fill_n(k.table_gradient.data<float>() + begin * width, (end - begin) * width, 0.0F);
      }
      for (int64_t row = 0; row < k.indices.elements(); ++row) {
        const int64_t index = k.indices.data<int32_t>()[row];
        if (index < begin || index >= end || index == k.padding) continue;
        const T* gradient = k.out_gradient.data<T>() + row * width;
        float* entry = k.table_gradient.data<float>() + index * width;
        ForVectors(0, width, [&](auto at) { at.Store(at.Load(entry) + at.Load(gradient), entry); });
      }
    });
  });
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera {

TESSERA_CPU_DISPATCH(EmbeddingForward)
TESSERA_CPU_DISPATCH(EmbeddingBackward)

}  // namespace tessera
#endif
