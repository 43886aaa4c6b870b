// The kernels of general.h, each written as the work of one thread for one index.
#pragma once

#include <cmath>
#include <type_traits>

#include "tessera/tensor/kernels/cumsum_math.h"
#include "tessera/tensor/kernels/elements.h"
#include "tessera/tensor/kernels/general.h"

namespace tessera::kernels {

// CUDA's own sine spills to local memory for the sake of huge arguments.
TESSERA_HOST_DEVICE inline double Sine(double x, bool cosine) {
#ifdef __CUDA_ARCH__
  return cosine ? cospi(x / M_PI) : sinpi(x / M_PI);
#else
  return cosine ? cos(x) : sin(x);
#endif
}

template <typename Real>
TESSERA_HOST_DEVICE bool IsNan(Real x) {
  if constexpr (std::is_integral_v<Real>) {
    return false;
  } else {
    return std::isnan(x);
  }
}

template <typename Real>
TESSERA_HOST_DEVICE Real Calculate(Formula formula, Real a, Real b) {
  switch (formula) {
    case Formula::kAbs: return std::abs(a);
    case Formula::kExp: return std::exp(a);
    case Formula::kLog: return std::log(a);
    case Formula::kSqrt: return std::sqrt(a);
    case Formula::kSin: return static_cast<Real>(Sine(a, false));
    case Formula::kCos: return static_cast<Real>(Sine(a, true));
    case Formula::kTanh: return std::tanh(a);
    case Formula::kSigmoid: return 1 / (1 + std::exp(-a));
    case Formula::kErf: return std::erf(a);
    case Formula::kAdd: return a + b;
    case Formula::kSub: return a - b;
    case Formula::kMul: return a * b;
    case Formula::kDiv: return a / b;
    default: return std::pow(a, b);
  }
}

// Integers wrap around. No op uses them for a fractional result or a negative power.
TESSERA_HOST_DEVICE inline int64_t Calculate(Formula formula, int64_t a, int64_t b) {
  auto x = static_cast<uint64_t>(a);
  auto y = static_cast<uint64_t>(b);
  switch (formula) {
    case Formula::kAbs: return static_cast<int64_t>(a < 0 ? 0 - x : x);
    case Formula::kAdd: return static_cast<int64_t>(x + y);
    case Formula::kSub: return static_cast<int64_t>(x - y);
    case Formula::kMul: return static_cast<int64_t>(x * y);
    default: break;
  }
  uint64_t power = 1;
  for (; y != 0; y /= 2, x *= x) power *= y % 2 == 1 ? x : 1;
  return static_cast<int64_t>(power);
}

// log(1 + exp(beta * x)) / beta, in a form that cannot overflow. Its result is never an integer.
template <typename Real>
TESSERA_HOST_DEVICE Real Softplus(Real x, Real beta, Real threshold) {
  if constexpr (std::is_floating_point_v<Real>) {
    const Real scaled = beta * x;
    if (scaled <= threshold) {
      return ((scaled > 0 ? scaled : 0) + std::log1p(std::exp(-std::abs(scaled)))) / beta;
    }
  }
  return x;
}

template <typename Real>
TESSERA_HOST_DEVICE Real Evaluate(Formula formula, Real a, Real b, Real c, int64_t index) {
  switch (formula) {
    case Formula::kCopy: return a;
    case Formula::kIndex: return static_cast<Real>(index);
    case Formula::kSign: return a > 0 ? 1 : a < 0 ? -1 : a;
    case Formula::kMaximum: return a > b || IsNan(a) ? a : b;
    case Formula::kMinimum: return a < b || IsNan(a) ? a : b;
    case Formula::kEq: return a == b;
    case Formula::kNe: return a != b;
    case Formula::kLt: return a < b;
    case Formula::kLe: return a <= b;
    case Formula::kAnd: return a != 0 && b != 0;
    case Formula::kOr: return a != 0 || b != 0;
    case Formula::kWhere: return a != 0 ? b : c;
    case Formula::kSoftplus: return Softplus(a, b, c);
    default: return Calculate(formula, a, b);
  }
}

template <typename Real>
struct MapBody {
  // Dimensions are stored from the innermost on. One that is contiguous with the previous in all
  // operands is merged into it, so that most elements cost no division.
  explicit MapBody(const Map& k) : a(k.a), b(k.b), c(k.c), out(k.out), formula(k.formula) {
    constant = k.constant.is_whole ? static_cast<Real>(k.constant.whole)
                                   : static_cast<Real>(k.constant.real);
    for (size_t t = 0; t < 4; ++t) strides[t].start = k.strides[t].start;
    for (int d = k.extents.rank() - 1; d >= 0; --d) {
      if (k.extents[d] == 1) continue;
      bool continues = rank > 0;
      for (size_t t = 0; t < 4 && continues; ++t) {
        continues = k.strides[t].steps[d] == strides[t].steps[rank - 1] * extents[rank - 1];
      }
      if (continues) {
        extents[rank - 1] *= k.extents[d];
        continue;
      }
      for (size_t t = 0; t < 4; ++t) strides[t].steps[rank] = k.strides[t].steps[d];
      extents[rank++] = k.extents[d];
    }
  }

  TESSERA_HOST_DEVICE void operator()(int64_t index) const {
    std::array<int64_t, 4> at = {strides[0].start, strides[1].start, strides[2].start,
                                 strides[3].start};
    int64_t rest = index;
    for (int d = 0; d < Shape::kMaxRank; ++d) {
      if (d >= rank) continue;  // With a fixed count, the GPU keeps the arrays in registers.
      const int64_t quotient = d + 1 == rank ? 0 : rest / extents[d];
      for (size_t t = 0; t < 4; ++t) at[t] += (rest - quotient * extents[d]) * strides[t].steps[d];
      rest = quotient;
    }
    out.Set(at[3], Evaluate(formula, a.Get<Real>(at[0], constant), b.Get<Real>(at[1], constant),
                            c.Get<Real>(at[2], constant), index));
  }

  Elements a, b, c, out;
  Formula formula;
  Real constant = 0;
  int rank = 0;
  std::array<int64_t, Shape::kMaxRank> extents{};
  std::array<Strides, 4> strides{};
};

struct SumAlongBody {
  TESSERA_HOST_DEVICE void operator()(int64_t line) const {
    double sum = 0;
    for (int64_t j = 0, at = x.At(line, 0); j < x.length; ++j, at += x.inner)
      sum += x.elements.Get<double>(at);
    out.Set(line, 0, sum);
  }
  Lines x, out;
};

template <typename Real>
struct GatherAlongBody {
  TESSERA_HOST_DEVICE void operator()(int64_t element) const {
    const auto j =
        indices.elements.Get<int64_t>(shares_indices ? element / out.inner % out.length : element);
    if (j < 0 || j >= x.length) return out.elements.Set(element, outside);
    out.elements.Set(element, x.Get<Real>(out.LineOf(element), j));
  }
  Lines x, indices, out;
  float outside;
  bool shares_indices;
};

template <typename Real>
struct ScatterAlongBody {
  TESSERA_HOST_DEVICE void operator()(int64_t element) const {
    out.Set(x.LineOf(element), indices.Get<int64_t>(element), x.elements.Get<Real>(element));
  }
  Lines x;
  Elements indices;
  Lines out;
};

template <typename Real>
struct ScatterAddAlongBody {
  TESSERA_HOST_DEVICE void operator()(int64_t line) const {
    for (int64_t j = 0; j < x.length; ++j) {
      const auto to = indices.Get<int64_t>(line, j);
      if (to < 0 || to >= out.length) continue;
      out.Set(line, to, Calculate(Formula::kAdd, out.Get<Real>(line, to), x.Get<Real>(line, j)));
    }
  }
  Lines x, indices, out;
};

// Calls `for_each(count, body)` with a body whose arithmetic type can represent every value of
// `dtype`.
template <template <typename> typename Body, typename ForEach, typename... Members>
void RunExactly(DType dtype, ForEach for_each, int64_t count, const Members&... members) {
  if (IsFloating(dtype)) {
    for_each(count, Body<float>{members...});
  } else {
    for_each(count, Body<int64_t>{members...});
  }
}

// Each of these calls `for_each(count, body)`.
template <typename ForEach>
void RunGeneral(const Map& k, ForEach for_each) {
  bool has_float = !k.constant.is_whole;
  bool has_integer = false;
  for (const Operand* operand : std::array<const Operand*, 4>{&k.a, &k.b, &k.c, &k.out}) {
    if (*operand) (IsFloating(operand->dtype()) ? has_float : has_integer) = true;
  }
  if (has_float && has_integer) return for_each(k.extents.elements(), MapBody<double>(k));
  RunExactly<MapBody>(k.out.dtype(), for_each, k.extents.elements(), k);
}
template <typename ForEach>
void RunGeneral(const SumAlong& k, ForEach for_each) {
  for_each(Lines::CountIn(k.x), SumAlongBody{Lines(k.x), Lines(k.out)});
}
template <typename ForEach>
void RunGeneral(const GatherAlong& k, ForEach for_each) {
  RunExactly<GatherAlongBody>(k.x.dtype(), for_each, k.out.elements(), Lines(k.x), Lines(k.indices),
                              Lines(k.out), k.outside, Lines::CountIn(k.indices) == 1);
}
template <typename ForEach>
void RunGeneral(const ScatterAlong& k, ForEach for_each) {
  RunExactly<ScatterAlongBody>(k.x.dtype(), for_each, k.x.elements(), Lines(k.x),
                               Elements(k.indices), Lines(k.out));
}
template <typename ForEach>
void RunGeneral(const ScatterAddAlong& k, ForEach for_each) {
  RunExactly<ScatterAddAlongBody>(k.out.dtype(), for_each, Lines::CountIn(k.x), Lines(k.x),
                                  Lines(k.indices), Lines(k.out));
}

#define TESSERA_GENERAL_KERNELS(Apply)                                                 \
  Apply(Map) Apply(SumAlong) Apply(CumsumAlong) Apply(GatherAlong) Apply(ScatterAlong) \
      Apply(ScatterAddAlong)

}  // namespace tessera::kernels
