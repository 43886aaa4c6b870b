#pragma once

#include "tessera/tensor/kernel.h"

namespace tessera::kernels {

// The cross-entropy of each row of logits and its gradient, which overwrites the logits. A row with
// a negative target is ignored: its loss, count and gradient are zero. A target of `classes` or
// more makes the row's loss NaN.
struct CrossEntropy {
  InOut logits;  // [rows, columns]; those past `classes` are padding and are left alone.
  In targets;    // int32 [rows].
  Out losses;    // fp32 [rows, 2]: the loss, and 1 for a row that counts.
  int64_t classes = 0;
  bool write_gradient = false;  // Else the logits are unchanged.
  float softcap = 0;            // If positive, a logit x counts as softcap * tanh(x / softcap).
  float z_loss = 0;  // The loss gains z_loss * logsumexp(logits)^2, of the capped logits.
  TESSERA_KERNEL(CrossEntropy, logits, targets, losses);
};

}  // namespace tessera::kernels
