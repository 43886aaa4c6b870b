// RMSNorm and LayerNorm over the last dimension. Activations, weight and bias share a dtype.
#pragma once

#include "tessera/tensor/kernel.h"

namespace tessera::kernels {

// y = (s - mean) * rstd * (weight_offset + weight) + bias, where s = x + addend, rounded to the
// dtype.
struct NormForward {
  In x;
  In addend;  // Optional.
  In weight;
  In bias;  // Optional.
  Out sum;  // Receives s; given exactly when `addend` is.
  Out y;
  Out statistics;         // fp32 [rows, 2]: mean and rstd.
  bool centered = false;  // LayerNorm if set; else the mean is taken as zero.
  float epsilon = 0;
  float weight_offset = 0;
  TESSERA_KERNEL(NormForward, x, addend, weight, bias, sum, y, statistics);
};

struct NormBackward {
  In x;  // What was normalized: s above.
  In weight;
  In statistics;
  In y_gradient;
  In carried_gradient;  // Optional: added to `x_gradient`, and may alias it.
  Out x_gradient;
  Sink weight_gradient;  // Optional; fp32.
  Sink bias_gradient;    // Optional; fp32.
  bool centered = false;
  float weight_offset = 0;
  Out workspace;
  int64_t WorkspaceBytes(const DeviceTraits& device) const;
  TESSERA_KERNEL(NormBackward, x, weight, statistics, y_gradient, carried_gradient, x_gradient,
                 weight_gradient, bias_gradient, workspace);
};

}  // namespace tessera::kernels
