// Tessera's own kernels for a convolution on CUDA.
#pragma once

#include "absl/functional/function_ref.h"
#include "tessera/tensor/kernels/convolution_call.h"

namespace tessera::cuda {

// Uses im2col and cuBLAS, or a direct kernel, and supports any call.
void RunPlainConvolution(const KernelContext& context, const kernels::ConvolutionCall& call);

// Completes a library's convolution, which has no bias and overwrites its result. `run` is given
// the operands and the library's part of the workspace.
void RunLibraryConvolution(const KernelContext& context, const kernels::ConvolutionCall& call,
                           absl::FunctionRef<void(const kernels::ConvolutionPointers&, void*)> run);

}  // namespace tessera::cuda
