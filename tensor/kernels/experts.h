// The kernels of a mixture of experts. Each token has `slots` choices of an expert, and choice
// `token * slots + slot` becomes one row of a matrix that is sorted by expert. Only the `offsets`
// depend on the routing, so shapes and workspaces do not.
//
// Sorted rows from `offsets[experts]` on belong to no expert. They may hold anything, NaN included:
// they never affect another result, and what the kernels leave in them is unspecified.
//
// Activations and expert weights are all fp32 or all bf16. Sums are in fp32, in a fixed order.
#pragma once

#include "tessera/tensor/kernel.h"
#include "tessera/tensor/kernels/gemm.h"

namespace tessera::kernels {

// For a choice that is neither an expert nor -1.
inline constexpr int32_t kRowOfWrongChoice = -2;

// A stable sort of the choices by expert. Those outside [0, experts), such as the -1 of a padding
// token, come last. All operands are int32.
struct SortByExpert {
  In choices;   // [tokens, slots].
  Out offsets;  // [experts + 1]. Expert e has the sorted rows [offsets[e], offsets[e + 1]).
  Out order;    // [tokens * slots]: the choice in each sorted row.
  Out rows;     // [tokens, slots]: the sorted row of each choice, or -1 if it chose none.
  Out workspace;
  int64_t WorkspaceBytes(const DeviceTraits& device) const;
  TESSERA_KERNEL(SortByExpert, choices, offsets, order, rows, workspace);

  int64_t experts() const { return offsets.elements() - 1; }
};

// sorted[i] = weights[order[i]] * x[order[i] / slots]. An entry of `order` outside
// [0, tokens * slots) gives a row of zeros.
struct GatherChoices {
  In x;        // [tokens, width].
  In order;    // int32, of any length.
  In weights;  // Optional: fp32 [tokens, slots].
  Out sorted;  // [order, width].
  int64_t slots = 1;
  TESSERA_KERNEL(GatherChoices, x, order, weights, sorted);
};

// out[token] = the sum over its slots, in order, of weights[token, slot] * sorted[rows[token,
// slot]]. A row of -1 is skipped, whatever its weight, and a wrong choice gives NaN. Without
// weights, this is the backward of `GatherChoices`.
struct CombineChoices {
  In sorted;   // [any, width].
  In rows;     // int32 [tokens, slots].
  In weights;  // Optional: fp32 [tokens, slots].
  Sink out;    // [tokens, width].
  TESSERA_KERNEL(CombineChoices, sorted, rows, weights, out);
};

// Both gradients of a weighted `CombineChoices`, in one pass over memory. If the weights need none,
// a weighted `GatherChoices` gives the other without `sorted`.
struct CombineChoicesBackward {
  In sorted;
  In rows;  // No row is named twice.
  In weights;
  In out_gradient;
  Out sorted_gradient;   // Optional; may alias `sorted`. Only the rows in `rows` are written.
  Out weights_gradient;  // fp32 [tokens, slots]; 0 where the row is negative.
  TESSERA_KERNEL(CombineChoicesBackward, sorted, rows, weights, out_gradient, sorted_gradient,
                 weights_gradient);
};

// Multiplies each expert's rows by its weight, which is [outputs, inputs] as in a linear layer:
// out = x * weight', or for the input's gradient, out = x * weight.
struct GroupedGemm {
  In x;        // [rows, inputs], or [rows, outputs] for the input's gradient.
  In weights;  // [experts * outputs, inputs].
  In offsets;  // int32 [experts + 1], ascending from 0 to at most `rows`. There is an expert.
  Sink out;    // [rows, outputs], or [rows, inputs] for the input's gradient. Of x's dtype.
  bool input_gradient = false;
  Out workspace;
  int64_t used_rows = -1;  // The last offset, if the host knows it. It only counts FLOPs.
  double Flops() const {
    return 2.0 * (used_rows < 0 ? x.rows() : used_rows) * x.columns() * out.columns();
  }
  bool IsMisalignedGemm() const {
    return x.dtype() == kBFloat16 && (x.columns() | out.columns()) % kGemmMultiple != 0;
  }
  int64_t WorkspaceBytes(const DeviceTraits& device) const;
  TESSERA_KERNEL(GroupedGemm, x, weights, offsets, out, workspace);

  int64_t experts() const { return offsets.elements() - 1; }
};

// Each expert's out_gradient' * x, over its own rows. That is zero for an expert without rows.
struct GroupedWeightGradient {
  In x;                   // [rows, inputs].
  In out_gradient;        // [rows, outputs].
  In offsets;             // As in `GroupedGemm`.
  Sink weights_gradient;  // fp32 [experts * outputs, inputs].
  Out workspace;
  int64_t used_rows = -1;  // As in `GroupedGemm`.
  double Flops() const {
    return 2.0 * (used_rows < 0 ? x.rows() : used_rows) * x.columns() * out_gradient.columns();
  }
  bool IsMisalignedGemm() const {
    return x.dtype() == kBFloat16 && (x.columns() | out_gradient.columns()) % kGemmMultiple != 0;
  }
  int64_t WorkspaceBytes(const DeviceTraits& device) const;
  TESSERA_KERNEL(GroupedWeightGradient, x, out_gradient, offsets, weights_gradient, workspace);

  int64_t experts() const { return offsets.elements() - 1; }
};

}  // namespace tessera::kernels
