// The kernels behind ops that take any shape, dtype and dimension. They are written once, in
// general_math.h, for generality; the built-in models' ops have their own tuned kernels.
#pragma once

#include <array>

#include "tessera/tensor/kernel.h"
#include "tessera/tensor/number.h"

namespace tessera::kernels {

// clang-format off
enum class Formula : uint8_t {
  kCopy, kIndex, kAbs, kSign, kExp, kLog, kSqrt, kSin, kCos, kTanh, kSigmoid, kErf,  // Of a.
  kAdd, kSub, kMul, kDiv, kPow, kMaximum, kMinimum,  // Of a and b.
  kEq, kNe, kLt, kLe, kAnd, kOr,                     // 1 or 0.
  kWhere,                                            // a ? b : c.
  kSoftplus,                                         // Of a, with beta b and threshold c.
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

// out[o, j, i] = the sum of x[o, :j + 1, i], or with `reverse` of x[o, j:, i]. Floats are summed in
// fp64 and integers in int64, in the same order on every device.
struct CumsumAlong {
  static constexpr int64_t kChunk = 32;  // The most elements that one thread adds.

  In x;
  Out out;
  bool reverse = false;
  Out workspace;
  int64_t WorkspaceBytes(const DeviceTraits& device) const;
  TESSERA_KERNEL(CumsumAlong, x, out, workspace);
};

// out[o, j, i] = x[o, indices[o, j, i], i]. An index beyond x gives `outside`. Indices of
// [1, length, 1] serve all lines.
struct GatherAlong {
  In x;
  In indices;
  Out out;
  float outside = 0;
  TESSERA_KERNEL(GatherAlong, x, indices, out);
};

// out[o, indices[o, j, i], i] = x[o, j, i]. The indices of a line are in range and all differ.
struct ScatterAlong {
  In x;
  In indices;
  InOut out;
  TESSERA_KERNEL(ScatterAlong, x, indices, out);
};

// out[o, indices[o, j, i], i] += x[o, j, i], in the order of j. An out-of-range index is skipped.
struct ScatterAddAlong {
  In x;
  In indices;
  InOut out;
  TESSERA_KERNEL(ScatterAddAlong, x, indices, out);
};

}  // namespace tessera::kernels
