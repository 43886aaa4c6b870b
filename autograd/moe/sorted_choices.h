// Moves tokens to rows that are sorted by expert, and back. Nothing here records a graph.
#pragma once

#include "tessera/tensor/tensor.h"

namespace tessera::moe {

// There is a row for each choice of each token. The tensors are as in `kernels::SortByExpert`.
struct SortedChoices {
  // `choices` are int32 [..., k].
  static SortedChoices Of(const Tensor& choices, int64_t experts);

  // Memory for the rows of x, which is [..., width].
  Tensor NewRows(const Tensor& x) const;
  // Each row of `sorted` gets its token of x, times its weight if there are `weights`.
  void Gather(const Tensor& x, const Tensor& sorted, const Tensor& weights = {}) const;
  // Each token gets the sum of its rows, likewise.
  void Combine(const Tensor& sorted, const Destination& out, const Tensor& weights = {}) const;
  // The gradient of the weights in `Combine`. It fills `sorted_gradient` too, which may be `sorted`
  // itself, or undefined.
  Tensor CombineBackward(const Tensor& sorted, const Tensor& weights, const Tensor& out_gradient,
                         const Tensor& sorted_gradient) const;

  Tensor offsets;
  Tensor order;
  Tensor rows;
};

}  // namespace tessera::moe
