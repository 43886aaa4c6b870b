// The GEMMs that LoRA adds to a projection. They accumulate into the projection's own results.
#pragma once

#include "tessera/autograd/node.h"
#include "tessera/tensor/kernels/random.h"

namespace tessera::ops {

// One or more adapters on the same input. Each adds scale * dropout(x) A' B' to its columns of the
// result. They share the dropout mask, and their A matrices are one operand of a GEMM.
struct LowRank {
  absl::InlinedVector<Variable, 3> a;       // [rank, inputs]; all frozen or all not.
  absl::InlinedVector<Variable, 3> b;       // [outputs, rank].
  absl::InlinedVector<int64_t, 3> columns;  // Of the result, where the outputs of each start.
  float scale = 1;
  float dropout = 0;
  Name name;  // Of the module whose random draws the mask comes from.

  // What backward needs of a forward.
  struct Activation {
    Tensor hidden;  // scale * dropout(x) A', of all adapters side by side.
    kernels::DropoutMask mask;
  };

  // `x` has the layer's inputs from `first_input` on.
  Activation Reduce(const Tensor& x, int64_t first_input) const;
  void AddTo(const Activation& activation, const Tensor& y) const;
};

class LowRankBackward {
 public:
  // Appends the A and the B matrices to a node's `inputs`.
  LowRankBackward(const LowRank& adapters, const LowRank::Activation& activation, Inputs& inputs);

  void AddInputGradient(const Tensor& y_gradient, const Tensor& x_gradient) const;
  // Comes after `AddInputGradient`, if that is called.
  void WeightGradients(Gradients& g, const Tensor& y_gradient, const Tensor& x) const;

 private:
  const Tensor& HiddenGradient(const Tensor& y_gradient) const;

  int first_input_;
  absl::InlinedVector<int64_t, 3> columns_;
  float scale_;
  kernels::DropoutMask mask_;
  absl::InlinedVector<Saved, 3> a_, b_;
  Saved hidden_;
  mutable Tensor hidden_gradient_;  // Both functions need it, and the first computes it.
};

}  // namespace tessera::ops
