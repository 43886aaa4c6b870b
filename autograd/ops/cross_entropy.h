#pragma once

#include "tessera/autograd/loss.h"

namespace tessera::ops {

struct CrossEntropyOptions {
  int64_t chunk_rows = 0;
  float softcap = 0;  // If positive, a logit x becomes softcap * tanh(x / softcap), as in Gemma 2.
  // Each target that counts adds z_loss * logsumexp(logits)^2 to the sum, after the soft cap.
  float z_loss = 0;
};

// A language model's output head and its loss in one op: the summed cross-entropy of the logits
// `hidden` [..., width] times `weight` [classes, width], and the number of targets that count.
// Negative targets do not.
//
// Logits exist only for `chunk_rows` rows at a time; 0 picks a number that suits the device. Their
// gradient is consumed at once, during forward, so that no GEMM is computed twice.
Loss LinearCrossEntropy(const Variable& hidden, const Variable& weight, const Tensor& targets,
                        int64_t chunk_rows = 0);
Loss LinearCrossEntropy(const Variable& hidden, const Variable& weight, const Tensor& targets,
                        const CrossEntropyOptions& options);

}  // namespace tessera::ops
