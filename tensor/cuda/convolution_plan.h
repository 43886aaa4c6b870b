// Which implementation a convolution on CUDA asks for, and the workspace of each. Plain C++, like
// workspace.h, and the same on every GPU.
#pragma once

#include "tessera/tensor/cuda/workspace.h"
#include "tessera/tensor/kernels/im2col.h"

namespace tessera::cuda {

// cuDNN gives a weight's gradient only in the dtype of x, so in bf16 it would round it.
inline bool SuitsCudnn(const kernels::ConvolutionGraph& graph) {
  return graph.dtype == kFloat32 || graph.pass != kernels::ConvolutionPass::kWeightGradient;
}

// Its GEMMs would have a single row, so a kernel of its own does it, with no workspace.
inline bool IsDepthwiseWeightGradient(const kernels::ConvolutionGraph& graph) {
  return graph.problem.is_depthwise() && graph.pass == kernels::ConvolutionPass::kWeightGradient;
}

struct Im2colLayout : Layout {
  explicit Im2colLayout(const kernels::ConvolutionProblem& p);

  kernels::Im2colPlan plan;
  Region buffers;  // At the start, where `kernels::Im2col` expects them.
  Region blas;
};

struct CudnnConvolutionLayout : Layout {
  explicit CudnnConvolutionLayout(const kernels::ConvolutionGraph& graph);

  Region cudnn;            // An engine that needs more is passed over.
  Region weight_gradient;  // For one that is then added to the old.
};

// Enough for cuDNN and for the fallback.
int64_t ConvolutionWorkspaceBytes(const kernels::ConvolutionGraph& graph);

// A small convolution with the properties of `graph` by which cuDNN selects engines.
kernels::ConvolutionGraph SmallConvolutionLike(kernels::ConvolutionGraph graph);

}  // namespace tessera::cuda
