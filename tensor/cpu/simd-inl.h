// Shared types and helpers of the SIMD kernels. Highway compiles each kernel file once for every
// instruction set, and this header with it; TESSERA_CPU_DISPATCH picks among the results at run
// time.
#if defined(TESSERA_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TESSERA_SIMD_INL_H
#undef TESSERA_SIMD_INL_H
#else
#define TESSERA_SIMD_INL_H
#endif

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>

#include "hwy/cache_control.h"
#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"
#include "tessera/tensor/dtype.h"
#include "tessera/tensor/parallel.h"

#undef TESSERA_MATH
#define TESSERA_MATH HWY_INLINE HWY_MAYBE_UNUSED

// Makes the best version of `Run<Kernel>` the kernel's CPU entry point. Use in namespace tessera.
#undef TESSERA_CPU_DISPATCH
#define TESSERA_CPU_DISPATCH(Kernel)                                   \
  namespace cpu {                                                      \
  HWY_EXPORT(Run##Kernel);                                             \
  }                                                                    \
  void kernels::Kernel::RunOnCpu(const KernelContext& context) const { \
    using namespace cpu;                                               \
    HWY_DYNAMIC_DISPATCH(Run##Kernel)(*this, context);                 \
  }

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using Halves = hn::Rebind<uint16_t, Floats>;
inline constexpr int64_t kLanes = hn::MaxLanes(Floats());

// A SIMD vector of floats with the syntax of a scalar.
struct Real {
  HWY_INLINE Real(float value = 0) : lanes(hn::Set(Floats(), value)) {}  // NOLINT(*-constructor)
  HWY_INLINE Real(hn::Vec<Floats> lanes) : lanes(lanes) {}               // NOLINT(*-constructor)

  hn::Vec<Floats> lanes;
};

TESSERA_MATH Real operator+(Real a, Real b) { return hn::Add(a.lanes, b.lanes); }
TESSERA_MATH Real operator-(Real a, Real b) { return hn::Sub(a.lanes, b.lanes); }
TESSERA_MATH Real operator*(Real a, Real b) { return hn::Mul(a.lanes, b.lanes); }
TESSERA_MATH Real operator/(Real a, Real b) { return hn::Div(a.lanes, b.lanes); }
TESSERA_MATH Real operator-(Real a) { return hn::Neg(a.lanes); }
TESSERA_MATH Real MulAdd(Real a, Real b, Real c) { return hn::MulAdd(a.lanes, b.lanes, c.lanes); }
TESSERA_MATH Real Max(Real a, Real b) { return hn::Max(a.lanes, b.lanes); }
TESSERA_MATH Real Sqrt(Real x) { return hn::Sqrt(x.lanes); }
TESSERA_MATH Real Log(Real x) { return hn::Log(Floats(), x.lanes); }
TESSERA_MATH Real Cos(Real x) { return hn::Cos(Floats(), x.lanes); }
TESSERA_MATH Real Tanh(Real x) { return hn::Tanh(Floats(), x.lanes); }
TESSERA_MATH float LaneSum(Real x) { return hn::GetLane(hn::SumOfLanes(Floats(), x.lanes)); }
TESSERA_MATH float LaneMax(Real x) { return hn::GetLane(hn::MaxOfLanes(Floats(), x.lanes)); }

// Good to about a unit in the last place; keeps NaN. It is zero below -60 and constant above 60,
// far from denormals, which are slow in whatever multiplies them next. Highway's own covers the
// whole range, in a longer chain of instructions.
TESSERA_MATH Real Exp(Real x) {
  const auto vanishes = hn::Lt(x.lanes, Real(-60.0F).lanes);
  const auto high = Real(60.0F).lanes;
  x = hn::IfThenZeroElse(vanishes, hn::IfThenElse(hn::Gt(x.lanes, high), high, x.lanes));

  // x = n ln 2 + r. This sum rounds n, and leaves the biased exponent of 2^n in its lowest bits.
  constexpr float kShifter = 0x1.8p23F + 127;
  const Real shifted = MulAdd(x, std::numbers::log2e_v<float>, kShifter);
  const Real n = shifted - kShifter;
  const Real r = MulAdd(n, -1.42860682e-6F, MulAdd(n, -0.693145751953125F, x));
  const Real power = hn::IfThenZeroElse(
      vanishes, hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Words(), shifted.lanes))));

  // A minimax fit of (e^r - 1 - r) / r^2.
  const Real square = r * r;
  const Real upper = MulAdd(square, 0.00138145394F, MulAdd(r, 0.00836874545F, 0.041668389F));
  const Real rest = MulAdd(square, upper, MulAdd(r, 0.166665211F, 0.49999994F));
  return MulAdd(MulAdd(square, rest, r), power, power);
}

// How far ahead a kernel that streams from memory prefetches. The CPU's own prefetcher stops at
// every page, and at the end of each row of a block.
inline constexpr int64_t kAheadBytes = kKiB;

// The position of a full SIMD vector, for loads and stores in any array.
struct FullVector {
  int64_t index = 0;

  HWY_INLINE Real Load(const float* array) const { return hn::LoadU(Floats(), array + index); }
  HWY_INLINE Real Load(const BFloat16* array) const {
    const auto halves = hn::LoadU(Halves(), reinterpret_cast<const uint16_t*>(array + index));
    return hn::BitCast(Floats(), hn::ShiftLeft<16>(hn::PromoteTo(Words(), halves)));
  }
  HWY_INLINE void Store(Real value, float* array) const {
    hn::StoreU(value.lanes, Floats(), array + index);
  }
  // Rounds as `BFloat16` does; Highway's own conversion truncates in some versions.
  HWY_INLINE void Store(Real value, BFloat16* array) const {
    const auto bits = hn::BitCast(Words(), value.lanes);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(Words(), 1));
    const auto bias = hn::Set(Words(), 0x7fff);
    const auto rounded = hn::IfThenElse(hn::RebindMask(Words(), hn::IsNaN(value.lanes)), bias,
                                        hn::ShiftRight<16>(hn::Add(bits, hn::Add(bias, odd))));
    hn::StoreU(hn::DemoteTo(Halves(), hn::BitCast(hn::RebindToSigned<Floats>(), rounded)), Halves(),
               reinterpret_cast<uint16_t*>(array + index));
  }
  HWY_INLINE static Real Padded(Real value, float /*padding*/) { return value; }
};

// The position of the last, shorter vector. It passes through a buffer, so that its elements get
// the very same instructions as all others. Lanes past the end load as zero.
struct Tail {
  int64_t index = 0;
  int64_t count = 0;

  template <typename T>
  HWY_INLINE Real Load(const T* array) const {
    std::array<T, kLanes> buffer{};
    std::memcpy(buffer.data(), array + index, count * sizeof(T));
    return FullVector().Load(buffer.data());
  }
  template <typename T>
  HWY_INLINE void Store(Real value, T* array) const {
    std::array<T, kLanes> buffer{};
    FullVector().Store(value, buffer.data());
    std::memcpy(array + index, buffer.data(), count * sizeof(T));
  }
  // `value` with `padding` in the lanes past the end.
  HWY_INLINE Real Padded(Real value, float padding) const {
    return hn::IfThenElse(hn::FirstN(Floats(), count), value.lanes, Real(padding).lanes);
  }
};

// Calls `body(at)` for each vector of [begin, end), with a `FullVector` or a `Tail`.
template <typename Body>
HWY_INLINE HWY_FLATTEN void ForVectors(int64_t begin, int64_t end, Body body) {
  for (; begin + kLanes <= end; begin += kLanes) body(FullVector{begin});
  if (begin < end) body(Tail{begin, end - begin});
}

template <typename Body>
void ParallelForVectors(const KernelContext& context, int64_t count, Body body) {
  ParallelFor(context, count, kGrainElements,
              [&](int64_t begin, int64_t end, int /*thread*/) { ForVectors(begin, end, body); });
}

template <typename Body>
void ParallelForRows(const KernelContext& context, int64_t rows, int64_t columns, Body body) {
  ParallelFor(context, rows, GrainOfRows(columns), [&](int64_t begin, int64_t end, int /*thread*/) {
    for (int64_t row = begin; row < end; ++row) body(row);
  });
}

// The vector of `value(i)` for the indices at a position.
template <typename At, typename Value>
HWY_INLINE Real FromIndex(At at, Value value) {
  std::array<float, kLanes> values{};
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = value(at.index + lane);
  return FullVector().Load(values.data());
}

// The sum of `term(at)` over [0, count). It goes block by block, because one accumulator would lose
// digits over a long row, the more so the fewer lanes it has.
template <typename Term>
HWY_INLINE float SumOver(int64_t count, Term term) {
  constexpr int64_t kBlock = 128 * kLanes;
  Real sum;
  for (int64_t first = 0; first < count; first += kBlock) {
    Real part;
    ForVectors(first, std::min(count, first + kBlock),
               [&](auto at) { part = part + at.Padded(term(at), 0); });
    sum = sum + part;
  }
  return LaneSum(sum);
}

template <typename T>
HWY_INLINE float MaxOver(const T* values, int64_t count) {
  Real largest = -INFINITY;
  ForVectors(0, count,
             [&](auto at) { largest = Max(largest, at.Padded(at.Load(values), -INFINITY)); });
  return LaneMax(largest);
}

// Adds up the threads' rows of partial sums, `stride` apart, into `sink`, if there is one.
TESSERA_MATH void AddThreadSums(const KernelContext& context, const float* sums, int64_t stride,
                                const Sink& sink) {
  if (!sink) return;
  ForVectors(0, sink.elements(), [&](auto at) {
    Real total = sink.accumulate() ? at.Load(sink.data<float>()) : Real();
    for (int i = 0; i < context.threads; ++i) total = total + at.Load(sums + i * stride);
    at.Store(total, sink.data<float>());
  });
}

// Copies a [rows, columns] block between matrices with the given strides, converting its elements.
template <typename From, typename To>
void ConvertBlock(const From* from, int64_t from_stride, To* to, int64_t to_stride, int64_t rows,
                  int64_t columns) {
  const int64_t ahead = (kAheadBytes / (columns * sizeof(From) + 1) + 1) * from_stride;
  for (int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
    ForVectors(0, columns, [&](auto at) {
      hwy::Prefetch(from + ahead + at.index);
      at.Store(at.Load(from), to);
    });
  }
}

}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
