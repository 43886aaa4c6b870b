#pragma once

#include "tessera/runtime/optim/matrix_rule.h"

namespace tessera::optim {

// Approximates U V' for a matrix U S V', by Newton-Schulz iterations with Muon's coefficients,
// which leave singular values between about 0.7 and 1.2. It computes in `dtype`, and records no
// graph.
Variable Orthogonalize(const Variable& matrix, DType dtype, int steps = 5);

struct MuonOptions {
  double momentum = 0.95;
  bool nesterov = true;
  int steps = 5;  // Of Newton-Schulz, in the parameter's compute dtype.
};

// torch.optim.Muon with adjust_lr_fn="match_rms_adamw": the orthogonalized momentum, times
// 0.2 sqrt(the larger dimension). So it takes AdamW's learning rate and weight decay. Its
// parameters must have two dimensions.
class Muon : public MatrixRule {
 public:
  explicit Muon(const MuonOptions& options = {});

  std::vector<Shape> StateShapes(const Shape& shape) const override;
  Variable Direction(Matrix& matrix) const override;

 private:
  MuonOptions options_;
};

}  // namespace tessera::optim
