// The kernels behind ops that take any shape, dtype and dimension. They are written once, in
// general_math.h, for generality; the built-in models' ops have their own tuned kernels.
#pragma once

#include <array>

#include "tessera/tensor/kernel.h"
#include "tessera/tensor/number.h"

namespace tessera::kernels {

// clang-format off
enum class Formula : uint8_t {
  kCopy, kIndex, kAbs, kSign, kExp, kLog, kSqrt, kSin, kCos, kTanh, kSigmoid,    // Of a.
  kAdd, kSub, kMul, kDiv, kPow, kMaximum, kMinimum,                              // Of a and b.
  kEq, kNe, kLt, kLe, kAnd, kOr,                                                 // 1 or 0.
  kWhere,                                                                        // a ? b : c.
};
// clang-format on

// Maps each position of an iteration to an element offset in a tensor.
struct Strides {
  int64_t start = 0;
  std::array<int64_t, Shape::kMaxRank> steps{};
};

// out = formula(a, b, c) at every position of `extents`: in fp32 if all operands are floats, in
// int64 if none is, and otherwise in fp64. Each has any dtype. An absent one is `constant`. No two
// positions share an element of `out`.
struct Map {
  In a;
  In b;
  In c;
  InOut out;
  Formula formula = Formula::kCopy;
  Number constant;
  Shape extents;
  std::array<Strides, 4> strides;  // Of a, b, c and out.
  TESSERA_KERNEL(Map, out, a, b, c);
};

// In the kernels below, tensors are [outer, length, inner], and differ only in their lengths.

// out[o, 0, i] = the sum of x[o, :, i].
struct SumAlong {
  In x;
  Out out;
  TESSERA_KERNEL(SumAlong, x, out);
};

// Top-k of x[o, :, i] in descending order, with indices. NaN counts as the largest value, and ties
// go to the lower index.
struct TopAlong {
  In x;
  Out values;
  Out indices;  // int32.
  TESSERA_KERNEL(TopAlong, x, values, indices);
};

// out[o, j, i] = x[o, indices[o, j, i], i]. An index beyond x gives `outside`.
struct GatherAlong {
  In x;
  In indices;
  Out out;
  float outside = 0;
  TESSERA_KERNEL(GatherAlong, x, indices, out);
};

// out[o, indices[o, j, i], i] += x[o, j, i], in the order of j. An out-of-range index is skipped.
struct ScatterAddAlong {
  In x;
  In indices;
  InOut out;
  TESSERA_KERNEL(ScatterAddAlong, x, indices, out);
};

}  // namespace tessera::kernels
