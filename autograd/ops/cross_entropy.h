#pragma once

#include "tessera/autograd/loss.h"

namespace tessera::ops {

// A language model's output head and its loss in one op: the summed cross-entropy of the logits
// `hidden` [..., width] times `weight` [classes, width], and the number of targets that count.
// Negative targets do not.
//
// Logits exist only for `chunk_rows` rows at a time; 0 picks a number that suits the device. Their
// gradient is consumed at once, during forward, so that no GEMM is computed twice.
Loss LinearCrossEntropy(const Variable& hidden, const Variable& weight, const Tensor& targets,
                        int64_t chunk_rows = 0);

}  // namespace tessera::ops
