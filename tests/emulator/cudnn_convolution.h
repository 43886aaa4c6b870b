// cuDNN 9.19's convolution on an H100: the graphs it accepts, their workspace and their arithmetic,
// which shares nothing with Tessera's kernels.
#pragma once

#include <memory>

#include "tessera/tensor/cuda/cudnn_library.h"
#include "tessera/tests/emulator/cudnn_context.h"

namespace tessera::emulator {

absl::StatusOr<std::unique_ptr<cuda::Cudnn::ConvolutionPlan>> CompileConvolution(
    std::shared_ptr<const CudnnContext> context, const kernels::ConvolutionGraph& graph,
    int64_t most_workspace_bytes);

}  // namespace tessera::emulator
