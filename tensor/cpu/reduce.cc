#include "tessera/tensor/kernels/reduce.h"

#include <mutex>

#include "tessera/tensor/kernels/exact_sum.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tessera/tensor/cpu/reduce.cc"
#include "hwy/foreach_target.h"
#include "tessera/tensor/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

// Pairwise summation, which keeps the rounding error of a long column small.
template <typename T, typename At>
Real SumColumns(const T* x, int64_t rows, int64_t stride, At at) {
  if (rows > 32) {
    const int64_t half = rows / 2;
    return SumColumns(x, half, stride, at) + SumColumns(x + half * stride, rows - half, stride, at);
  }
  Real sum;
  for (int64_t row = 0; row < rows; ++row) sum = sum + at.Load(x + row * stride);
  return sum;
}

void RunSumRows(const kernels::SumRows& k, const KernelContext& context) {
  const int64_t rows = k.x.rows();
  const int64_t columns = k.x.columns();
  auto* out = k.out.data<float>();
  WithFloatType(k.x.dtype(), [&]<typename T>(T) {
    const int64_t grain = RoundUp(GrainOfRows(rows), kLanes);
    ParallelFor(context, columns, grain, [&](int64_t begin, int64_t end, int /*thread*/) {
      ForVectors(begin, end, [&](auto at) {
        const Real sum = SumColumns(k.x.data<T>(), rows, columns, at);
        at.Store(k.out.accumulate() ? at.Load(out) + sum : sum, out);
      });
    });
  });
}

void RunSumInOrder(const kernels::SumInOrder& k, const KernelContext& context) {
  for (const auto& item : k.items) {
    const int64_t parts = item.parts.rows();
    const int64_t elements = item.out.elements();
    auto* out = item.out.data<float>();
    WithFloatType(item.parts.dtype(), [&]<typename T>(T) {
      ParallelForVectors(context, elements, [&](auto at) {
        Real sum = item.out.accumulate() ? at.Load(out) : Real();
        for (int64_t i = 0; i < parts; ++i)
          sum = sum + at.Load(item.parts.data<T>() + i * elements);
        at.Store(sum, out);
      });
    });
  }
}

void RunAddSquares(const kernels::AddSquares& k, const KernelContext& context) {
  constexpr int64_t kPiece = kernels::AddSquares::kPiece;
  std::mutex mutex;
  for (const In& matrix : k.matrices) {
    const int64_t columns = matrix.columns();
    const int64_t pieces = CeilDiv(columns, kPiece);
    const int64_t grain = GrainOfRows(std::min(columns, kPiece));
    ParallelFor(context, matrix.rows() * pieces, grain, [&](int64_t begin, int64_t end, int) {
      kernels::ExactSum sum{};
      for (int64_t i = begin; i < end; ++i) {
        const int64_t column = i % pieces * kPiece;
        const float* piece = matrix.data<float>() + i / pieces * columns + column;
        sum.Add(SumOver(std::min(kPiece, columns - column),
                        [&](auto at) { return at.Load(piece) * at.Load(piece); }));
      }
      const std::lock_guard lock(mutex);
      k.sum.data<kernels::ExactSum>()->Add(sum);
    });
  }
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera {

TESSERA_CPU_DISPATCH(SumRows)
TESSERA_CPU_DISPATCH(SumInOrder)
TESSERA_CPU_DISPATCH(AddSquares)

void kernels::AddExactly::RunOnCpu(const KernelContext& /*context*/) const {
  sum.data<ExactSum>()->Add(*value.data<float>());
}

}  // namespace tessera
#endif
