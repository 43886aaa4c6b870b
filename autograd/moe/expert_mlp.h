// The experts' gated MLPs on rows that are sorted by expert. Nothing here records a graph.
#pragma once

#include "absl/functional/function_ref.h"
#include "tessera/tensor/kernels/activation.h"
#include "tessera/tensor/tensor.h"

namespace tessera::moe {

// Expert e has the rows from offsets[e] to offsets[e + 1]. Those after the last offset may hold
// anything, and their results are unspecified.
struct ExpertMlp {
  // The activation's inputs, each [rows, hidden]. Backward needs them and the rows.
  struct Hidden {
    Tensor gate;
    Tensor up;
  };

  // Each is computed only if its tensor is defined. The weights' are fp32.
  struct Destinations {
    Destination rows;
    Destination gate;
    Destination up;
    Destination down;
  };

  Tensor offsets;  // int32 [experts + 1].
  Tensor gate;     // [experts * hidden, width].
  Tensor up;       // The same.
  Tensor down;     // [experts * width, hidden].
  kernels::Activation activation = kernels::Activation::kSwiGlu;
  int64_t used_rows = -1;  // As in `kernels::GroupedGemm`.

  int64_t experts() const { return offsets.elements() - 1; }

  // The two halves of forward. `rows` and the result are [rows, width].
  Hidden Up(const Tensor& rows) const;
  Tensor Down(const Hidden& hidden) const;

  // It overwrites `hidden`, if nothing else refers to that. It is done with `result_gradient`
  // before it calls `rows`, which it does only for the gradient of `gate` or `up`, and with those
  // before it writes `into.rows`. So all three may be one buffer. Weights that it does not read may
  // be undefined: `gate` and `up` without `into.rows`, and `down` with only `into.down`.
  void Backward(Hidden hidden, const Tensor& result_gradient, absl::FunctionRef<Tensor()> rows,
                const Destinations& into) const;
};

}  // namespace tessera::moe
