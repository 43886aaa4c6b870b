// The arithmetic of cuDNN's attention: fp32 from bf16 inputs, with the probabilities and the score
// gradients rounded to bf16 before their second GEMM. It shares nothing with Tessera's kernels.
#pragma once

#include "tessera/tensor/cuda/cudnn_library.h"

namespace tessera::emulator {

// Forward or backward, as `graph` says. `pointers` are backings. The output, or the gradients, are
// multiplied by `error_factor`.
void RunFlashAttention(const cuda::AttentionGraph& graph, const cuda::AttentionPointers& pointers,
                       float error_factor);

}  // namespace tessera::emulator
