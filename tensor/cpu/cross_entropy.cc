#include "tessera/tensor/kernels/cross_entropy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tessera/tensor/cpu/cross_entropy.cc"
#include "hwy/foreach_target.h"
#include "tessera/tensor/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

template <bool kCapped>
struct LogitCap {
  HWY_INLINE Real operator()(Real x) const { return kCapped ? Tanh(x / cap) * cap : x; }
  // The gradient of a logit, from that of its capped value y.
  HWY_INLINE Real Backward(Real gradient, Real y) const {
    return kCapped ? gradient * (1.0F - (y / cap) * (y / cap)) : gradient;
  }

  float cap;
};

using kernels::LogitStatistics;

struct RowStatistics {
  float largest;
  double sum;
  float chosen;
};

// Capped logits are never stored, as bf16 would round them.
template <bool kCapped, typename T>
RowStatistics StatisticsOfRow(const T* logits, int64_t classes, int64_t target, float softcap) {
  const LogitCap<kCapped> capped{softcap};
  // Sums of a whole vocabulary in one fp32 accumulator would lose digits.
  constexpr int64_t kBlock = 2048;
  // Finite, so that the sum is 0 and not NaN if all of this rank's classes are masked.
  const float largest = std::max(hn::GetLane(capped(MaxOver(logits, classes)).lanes),
                                 std::numeric_limits<float>::lowest());
  double sum = 0;
  for (int64_t first = 0; first < classes; first += kBlock) {
    sum += SumOver(std::min(kBlock, classes - first),
                   [&](auto at) { return Exp(capped(at.Load(logits + first)) - largest); });
  }
  const bool known = target >= 0 && target < classes;
  return {largest, sum,
          known ? hn::GetLane(capped(static_cast<float>(logits[target])).lanes) : NAN};
}

RowStatistics MergedStatistics(const In& statistics, int64_t row) {
  const auto [largest, sum, chosen] = LogitStatistics::Merge(
      statistics.data<LogitStatistics::Row>() + row, statistics.shape()[0], statistics.shape()[1]);
  return {largest, sum, chosen};
}

// Returns the loss of a row that is not ignored. `target` counts from this rank's first class.
template <bool kCapped, typename T>
float CrossEntropyOfRow(const kernels::CrossEntropy& k, int64_t row, int64_t target) {
  const LogitCap<kCapped> capped{k.softcap};
  T* logits = k.logits.data<T>() + row * k.logits.columns();
  const int64_t classes = k.classes;
  const RowStatistics statistics =
      k.statistics ? MergedStatistics(k.statistics, row)
                   : StatisticsOfRow<kCapped>(logits, classes, target, k.softcap);
  const float largest = statistics.largest;
  const double sum = statistics.sum;
  const float chosen = statistics.chosen;
  const double shifted = chosen - largest;
  const double log_sum_exp = largest + std::log(sum);
  if (k.write_gradient) {
    const double factor = 1 + 2 * k.z_loss * log_sum_exp;  // Of the softmax.
    const auto inverse = static_cast<float>(factor / sum);
    ForVectors(0, classes, [&](auto at) {
      const Real y = capped(at.Load(logits));
      at.Store(capped.Backward(Exp(y - largest) * inverse, y), logits);
    });
    if (target >= 0 && target < classes) {
      const auto gradient = static_cast<float>(factor * std::exp(shifted) / sum - 1);
      logits[target] = static_cast<T>(hn::GetLane(capped.Backward(gradient, chosen).lanes));
    }
  }
  return static_cast<float>(std::log(sum) - shifted + k.z_loss * log_sum_exp * log_sum_exp);
}

void RunCrossEntropy(const kernels::CrossEntropy& k, const KernelContext& context) {
  WithFloatType(k.logits.dtype(), [&]<typename T>(T) {
    const auto of_row = k.softcap > 0 ? CrossEntropyOfRow<true, T> : CrossEntropyOfRow<false, T>;
    ParallelForRows(context, k.logits.rows(), k.classes, [&](int64_t row) {
      T* logits = k.logits.data<T>() + row * k.logits.columns();
      const int64_t target = k.targets.data<int32_t>()[row];
      float* result = k.losses.data<float>() + 2 * row;
      const bool counts = target >= 0;
      result[0] = counts ? of_row(k, row, target - k.first_class) : 0;
      result[1] = counts ? 1 : 0;
      if (!counts && k.write_gradient) std::fill_n(logits, k.classes, T{});
    });
  });
}

void RunLogitStatistics(const LogitStatistics& k, const KernelContext& context) {
  WithFloatType(k.logits.dtype(), [&]<typename T>(T) {
    const auto of_row = k.softcap > 0 ? StatisticsOfRow<true, T> : StatisticsOfRow<false, T>;
    ParallelForRows(context, k.logits.rows(), k.classes, [&](int64_t row) {
      const T* logits = k.logits.data<T>() + row * k.logits.columns();
      const int64_t target = k.targets.data<int32_t>()[row];
      const auto [largest, sum, chosen] =
          target < 0 ? RowStatistics()
                     : of_row(logits, k.classes, target - k.first_class, k.softcap);
      k.out.data<LogitStatistics::Row>()[row] = {largest, static_cast<float>(sum), chosen};
    });
  });
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera {

TESSERA_CPU_DISPATCH(CrossEntropy)
TESSERA_CPU_DISPATCH(LogitStatistics)

}  // namespace tessera
#endif
