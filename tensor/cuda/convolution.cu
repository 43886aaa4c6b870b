#include "tessera/tensor/cuda/block_reduce.cuh"
#include "tessera/tensor/cuda/convolution.h"
#include "tessera/tensor/cuda/convolution_plan.h"
#include "tessera/tensor/cuda/cudnn_convolution.h"
#include "tessera/tensor/cuda/kernel.cuh"

namespace tessera::cuda {
namespace {

using kernels::ConvolutionCall;
using kernels::ConvolutionProblem;

template <typename T>
struct StreamRunner {
  template <typename Body>
  void ForEach(int64_t count, const Body& body) const {
    cuda::ForEach(context, count, body);
  }

  void Multiply(const kernels::GroupGemm<T>& gemm) const {
    const auto input = [](const kernels::GroupMatrices<T>& of) {
      return GemmInput{of.data, DTypeOf<T>(), of.stride, of.group_stride, of.transposed};
    };
    const GemmProblem problem{gemm.m, gemm.n, gemm.k, gemm.groups, gemm.accumulate};
    const GemmOutput c{gemm.c.data, kFloat32, gemm.c.stride, gemm.c.group_stride};
    BlasOf(context).Multiply(problem, input(gemm.a), input(gemm.b), c);
  }

  const KernelContext& context;
};

// A block sums one element of the weight's gradient. Each thread walks the samples of a position.
template <typename T>
__global__ void DepthwiseWeightGradientKernel(ConvolutionProblem p, const T* x, const T* y_gradient,
                                              float* weight_gradient, bool accumulate) {
  const int64_t channel = blockIdx.x / p.taps();
  const int64_t tap = blockIdx.x % p.taps();
  const int64_t width = p.width.output();
  const int64_t area = p.output_area();
  const T* x_plane = x + channel / p.group_outputs() * p.input_area();
  const T* y_plane = y_gradient + channel * area;
  float sum = 0;
  Team::OfBlock().ForEach(area, [&](int64_t position) {
    const int64_t row = p.height.InputOf(position / width, tap / p.width.kernel);
    const int64_t column = p.width.InputOf(position % width, tap % p.width.kernel);
    if (row < 0 || column < 0) return;
    const T* input = x_plane + row * p.width.input + column;
    for (int64_t sample = 0; sample < p.batch; ++sample) {
      sum += static_cast<float>(input[sample * p.inputs * p.input_area()]) *
             static_cast<float>(y_plane[sample * p.outputs * area + position]);
    }
  });
  sum = BlockSum(sum);
  if (threadIdx.x != 0) return;
  weight_gradient[blockIdx.x] = accumulate ? weight_gradient[blockIdx.x] + sum : sum;
}

template <typename T>
void RunPlainAs(const KernelContext& context, const ConvolutionCall& call) {
  const ConvolutionProblem& p = call.graph.problem;
  if (IsDepthwiseWeightGradient(call.graph)) {
    LaunchKernel(context, DepthwiseWeightGradientKernel<T>,
                 {p.weight_elements(), WholeWarps(p.output_area(), kBlockThreads)}, p,
                 static_cast<const T*>(call.at.x), static_cast<const T*>(call.at.y),
                 static_cast<float*>(call.at.weight), call.accumulate);
    return;
  }
  const Im2colLayout layout(p);
  BlasOf(context).UseWorkspace(layout.blas.Within(call.workspace), layout.blas.bytes);
  const StreamRunner<T> runner{context};
  kernels::Im2col<T, T, StreamRunner<T>>(call, layout.plan, runner).Run();
}

// sums[i] += terms[i / repeats % count].
template <typename T>
struct AddRepeated {
  __device__ void operator()(int64_t i) const {
    sums[i] = T(static_cast<float>(sums[i]) + static_cast<float>(terms[i / repeats % count]));
  }
  T* sums;
  const T* terms;
  int64_t count;
  int64_t repeats;
};

template <typename T>
void AddBias(const KernelContext& context, const ConvolutionCall& call) {
  const ConvolutionProblem& p = call.graph.problem;
  ForEach(context, p.y_elements(),
          AddRepeated<T>{static_cast<T*>(call.at.y), static_cast<const T*>(call.bias), p.outputs,
                         p.output_area()});
}

void Convolve(const KernelContext& context, const ConvolutionCall& call) {
  if (!NativeOf(context).cudnn_convolution->TryRun(context, call)) {
    RunPlainConvolution(context, call);
  }
}

}  // namespace

void RunPlainConvolution(const KernelContext& context, const ConvolutionCall& call) {
  WithFloatType(call.graph.dtype, [&]<typename T>(T) { RunPlainAs<T>(context, call); });
}

void RunLibraryConvolution(
    const KernelContext& context, const ConvolutionCall& call,
    absl::FunctionRef<void(const kernels::ConvolutionPointers&, void*)> run) {
  const CudnnConvolutionLayout layout(call.graph);
  kernels::ConvolutionPointers at = call.at;
  if (call.accumulate) at.weight = layout.weight_gradient.Within(call.workspace);
  run(at, layout.cudnn.Within(call.workspace));
  if (call.accumulate) {
    const int64_t count = call.graph.problem.weight_elements();
    ForEach(context, count,
            AddRepeated<float>{static_cast<float*>(call.at.weight),
                               static_cast<const float*>(at.weight), count, 1});
  }
  if (call.bias != nullptr) {
    WithFloatType(call.graph.dtype, [&]<typename T>(T) { AddBias<T>(context, call); });
  }
}

}  // namespace tessera::cuda

namespace tessera::kernels {

#define TESSERA_CONVOLVE_ON_CUDA(Kernel)                       \
  void Kernel::RunOnCuda(const KernelContext& context) const { \
    cuda::Convolve(context, ConvolutionCallOf(*this));         \
  }
TESSERA_CONVOLUTION_KERNELS(TESSERA_CONVOLVE_ON_CUDA)

}  // namespace tessera::kernels
