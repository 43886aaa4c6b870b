#include "tessera/tensor/kernels/norm.h"

#include "tessera/tensor/cpu/workspace.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tessera/tensor/cpu/norm.cc"
#include "hwy/foreach_target.h"
#include "tessera/tensor/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
void NormalizeRow(const kernels::NormForward& k, int64_t row) {
  const int64_t width = k.x.columns();
  const T* x = k.x.data<T>() + row * width;
  if (k.addend) {
    const T* addend = k.addend.data<T>() + row * width;
    T* sum = k.sum.data<T>() + row * width;
    ForVectors(0, width, [&](auto at) { at.Store(at.Load(x) + at.Load(addend), sum); });
    x = sum;
  }
  const auto count = static_cast<float>(width);
  const float mean = k.centered ? SumOver(width, [&](auto at) { return at.Load(x); }) / count : 0;
  const float squares = SumOver(width, [&](auto at) {
    const Real deviation = at.Load(x) - mean;
    return deviation * deviation;
  });
  const float rstd = 1 / std::sqrt(squares / count + k.epsilon);
  k.statistics.data<float>()[2 * row] = mean;
  k.statistics.data<float>()[2 * row + 1] = rstd;

  const T* weight = k.weight.data<T>();
  const float offset = k.weight_offset;
  const T* bias = k.bias.data<T>();
  T* y = k.y.data<T>() + row * width;
  ForVectors(0, width, [&](auto at) {
    const Real scaled = (at.Load(x) - mean) * rstd * (at.Load(weight) + offset);
    at.Store(bias != nullptr ? scaled + at.Load(bias) : scaled, y);
  });
}

void RunNormForward(const kernels::NormForward& k, const KernelContext& context) {
  WithFloatType(k.x.dtype(), [&]<typename T>(T) {
    ParallelForRows(context, k.x.rows(), k.x.columns(),
                    [&](int64_t row) { NormalizeRow<T>(k, row); });
  });
}

// Writes the row's gradient, and adds its share of the weight's and the bias's to `partial`.
template <typename T>
void NormBackwardRow(const kernels::NormBackward& k, int64_t row, float* partial) {
  const int64_t width = k.x.columns();
  const T* x = k.x.data<T>() + row * width;
  const T* y_gradient = k.y_gradient.data<T>() + row * width;
  const T* weight = k.weight.data<T>();
  const float offset = k.weight_offset;
  const float mean = k.statistics.data<float>()[2 * row];
  const float rstd = k.statistics.data<float>()[2 * row + 1];

  Real sum;
  Real projection;
  ForVectors(0, width, [&](auto at) {
    const Real normalized = (at.Load(x) - mean) * rstd;
    const Real incoming = at.Load(y_gradient);
    const Real weighted = incoming * (at.Load(weight) + offset);
    sum = sum + weighted;
    projection = MulAdd(weighted, normalized, projection);
    at.Store(MulAdd(incoming, normalized, at.Load(partial)), partial);
    at.Store(incoming + at.Load(partial + width), partial + width);
  });
  const float shift = k.centered ? LaneSum(sum) / static_cast<float>(width) : 0;
  const float slope = LaneSum(projection) / static_cast<float>(width);

  const T* carried = k.carried_gradient ? k.carried_gradient.data<T>() + row * width : nullptr;
  T* x_gradient = k.x_gradient.data<T>() + row * width;
  ForVectors(0, width, [&](auto at) {
    const Real normalized = (at.Load(x) - mean) * rstd;
    const Real own =
        (at.Load(y_gradient) * (at.Load(weight) + offset) - shift - normalized * slope) * rstd;
    at.Store(carried != nullptr ? own + at.Load(carried) : own, x_gradient);
  });
}

void RunNormBackward(const kernels::NormBackward& k, const KernelContext& context) {
  const int64_t width = k.x.columns();
  const int64_t stride = ThreadSumFloats(2 * width);
  auto* partials = k.workspace.data<float>();
  std::fill_n(partials, context.threads * stride, 0.0F);
  WithFloatType(k.x.dtype(), [&]<typename T>(T) {
    ParallelFor(context, k.x.rows(), GrainOfRows(width),
                [&](int64_t begin, int64_t end, int thread) {
                  for (int64_t row = begin; row < end; ++row) {
                    NormBackwardRow<T>(k, row, partials + thread * stride);
                  }
                });
  });
  AddThreadSums(context, partials, stride, k.weight_gradient);
  AddThreadSums(context, partials + width, stride, k.bias_gradient);
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera {

TESSERA_CPU_DISPATCH(NormForward)
TESSERA_CPU_DISPATCH(NormBackward)

}  // namespace tessera
#endif
