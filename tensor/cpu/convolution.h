// Convolution on the CPU takes a few samples at a time, which bounds its workspace and keeps their
// copies in the cache. oneDNN runs each such round, or else im2col does.
#pragma once

#include "tessera/tensor/kernels/convolution_call.h"

namespace tessera::cpu {

// Enough for either. It does not depend on the CPU's features.
int64_t ConvolutionWorkspaceBytes(const kernels::ConvolutionGraph& graph, int threads);

// Returns false, having written nothing, unless oneDNN has a tuned kernel whose copies of the
// operands and scratchpad fit the call's workspace.
bool TryOneDnnConvolution(const kernels::ConvolutionCall& call);

}  // namespace tessera::cpu
