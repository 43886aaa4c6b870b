#include "tessera/tensor/cuda/convolution_plan.h"

namespace tessera::cuda {
namespace {

// Engines for tensor cores copy all three operands to a layout with channels innermost, in
// multiples of 8, and may split their sums. Those for depthwise convolutions work in place.
int64_t CudnnConvolutionBytes(const kernels::ConvolutionGraph& graph) {
  kernels::ConvolutionProblem p = graph.problem;
  const int64_t partial_sums = BlasWorkspaceBytes(p.Flops() / 2);
  if (p.is_depthwise()) return partial_sums;
  p.inputs = p.groups * RoundUp(p.group_inputs(), kernels::kGemmMultiple);
  p.outputs = p.groups * RoundUp(p.group_outputs(), kernels::kGemmMultiple);
  return (p.x_elements() + p.weight_elements() + p.y_elements()) * SizeOf(graph.dtype) +
         partial_sums;
}

}  // namespace

Im2colLayout::Im2colLayout(const kernels::ConvolutionProblem& p)
    : plan(p, /*most_column_elements=*/1 << 24),
      buffers(Take(plan.bytes, kUInt8)),
      blas(Take(BlasWorkspaceBytes(p.Flops() / 2), kUInt8)) {}

CudnnConvolutionLayout::CudnnConvolutionLayout(const kernels::ConvolutionGraph& graph)
    : cudnn(Take(CudnnConvolutionBytes(graph), kUInt8)),
      weight_gradient(Take(graph.pass == kernels::ConvolutionPass::kWeightGradient
                               ? graph.problem.weight_elements()
                               : 0,
                           kFloat32)) {}

int64_t ConvolutionWorkspaceBytes(const kernels::ConvolutionGraph& graph) {
  return std::max(SuitsCudnn(graph) ? CudnnConvolutionLayout(graph).bytes() : 0,
                  IsDepthwiseWeightGradient(graph) ? 0 : Im2colLayout(graph.problem).bytes());
}

kernels::ConvolutionGraph SmallConvolutionLike(kernels::ConvolutionGraph graph) {
  kernels::ConvolutionProblem& p = graph.problem;
  const int64_t groups = std::min<int64_t>(p.groups, 8);
  p.batch = 2;
  p.inputs = groups * std::min<int64_t>(p.group_inputs(), 16);
  p.outputs = groups * std::min<int64_t>(p.group_outputs(), 16);
  p.groups = groups;
  for (kernels::ConvolutionAxis* axis : {&p.height, &p.width}) {
    axis->input = std::min(axis->input, axis->span() + 4 * axis->stride);
  }
  return graph;
}

}  // namespace tessera::cuda
