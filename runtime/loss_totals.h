#pragma once

#include "tessera/tensor/kernels/optimizer.h"
#include "tessera/tensor/tensor.h"

namespace tessera {

// A rank's losses and their weights, summed on the device without rounding.
class LossTotals {
 public:
  explicit LossTotals(Device& device);

  // The two members of a `Loss`.
  void Add(const Tensor& sum, const Tensor& weight) const;
  void Clear() const;

  // A `StepTotals` whose squares are zero.
  const Tensor& tensor() const { return tensor_; }

 private:
  Tensor tensor_;
};

}  // namespace tessera
