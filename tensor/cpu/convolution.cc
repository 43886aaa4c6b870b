#include "tessera/tensor/cpu/convolution.h"

#include "tessera/tensor/cpu/blas.h"
#include "tessera/tensor/cpu/workspace.h"
#include "tessera/tensor/kernels/im2col.h"
#include "tessera/tensor/parallel.h"

namespace tessera::cpu {
namespace {

using kernels::ConvolutionCall;
using kernels::ConvolutionPass;
using kernels::ConvolutionProblem;

constexpr int64_t kMostColumnElements = 1 << 20;

// The floats of one sample of x and y in oneDNN's layouts, which have whole vectors of channels.
int64_t BlockedSampleFloats(const ConvolutionProblem& p) {
  return RoundUp(p.inputs, kLineFloats) * p.input_area() +
         RoundUp(p.outputs, kLineFloats) * p.output_area();
}

// Each round copies the weight again, so it has at least as many activations.
int64_t SamplesInRound(const ConvolutionProblem& p) {
  const int64_t floats = std::max<int64_t>(1 << 22, 4 * p.weight_elements());
  const int64_t most = std::max<int64_t>(1, floats / BlockedSampleFloats(p));
  return CeilDiv(p.batch, CeilDiv(p.batch, most));
}

// The copies of the operands, and a scratchpad. In that, a kernel may transpose the activations,
// and each thread may unfold a part of a sample and sum a weight gradient of its own.
int64_t OneDnnBytes(const ConvolutionProblem& p, ConvolutionPass pass, int threads) {
  const int64_t weight =
      p.taps() * (p.is_depthwise() ? RoundUp(p.outputs, kLineFloats)
                                   : p.groups * RoundUp(p.group_outputs(), kLineFloats) *
                                         RoundUp(p.group_inputs(), kLineFloats));
  const int64_t columns = p.group_inputs() * p.taps() * p.output_area();
  const int64_t of_thread = std::min(columns, kMostColumnElements / 4) + 16 * kKiB;
  int64_t floats =
      2 * (p.batch * BlockedSampleFloats(p) + weight) + ThreadSlots(threads) * of_thread;
  if (pass == ConvolutionPass::kWeightGradient) {
    floats += std::min(ThreadSlots(threads), p.batch) * weight;
  }
  return floats * SizeOf(kFloat32);
}

struct HostRunner {
  template <typename Body>
  void ForEach(int64_t count, const Body& body) const {
    cpu::ForEach(context, count, body);
  }

  void Multiply(const kernels::GroupGemm<float>& gemm) const {
    const auto of_group = [](const kernels::GroupMatrices<float>& matrices, int64_t group) {
      return Matrix<float>{matrices.data + group * matrices.group_stride, matrices.stride,
                           matrices.transposed};
    };
    // Threads share the groups if there are enough, and each GEMM otherwise.
    const int64_t grain = gemm.groups >= context.threads ? 1 : gemm.groups;
    ParallelFor(context, gemm.groups, grain, [&](int64_t begin, int64_t end, int /*thread*/) {
      for (int64_t group = begin; group < end; ++group) {
        cpu::Multiply({gemm.m, gemm.n, gemm.k, gemm.accumulate}, of_group(gemm.a, group),
                      of_group(gemm.b, group), gemm.c.data + group * gemm.c.group_stride,
                      gemm.c.stride);
      }
    });
  }

  const KernelContext& context;
};

// Its GEMMs are in fp32, which every CPU has. A copy of the weight follows the plan's buffers.
template <typename T>
void RunIm2colOnCpu(const KernelContext& context, ConvolutionCall call) {
  const kernels::Im2colPlan plan(call.graph.problem, kMostColumnElements);
  if (!std::is_same_v<T, float> && call.graph.pass != ConvolutionPass::kWeightGradient) {
    const auto* weight = static_cast<const T*>(call.at.weight);
    float* widened = static_cast<float*>(call.workspace) + plan.bytes / SizeOf(kFloat32);
    ForEach(context, call.graph.problem.weight_elements(),
            [&](int64_t i) { widened[i] = static_cast<float>(weight[i]); });
    call.at.weight = widened;
  }
  kernels::Im2col<T, float, HostRunner>(call, plan, {context}).Run();
}

template <typename T>
void ConvolveInRounds(const KernelContext& context, const ConvolutionCall& call) {
  const ConvolutionProblem& p = call.graph.problem;
  const int64_t samples = SamplesInRound(p);
  for (int64_t first = 0; first < p.batch; first += samples) {
    ConvolutionCall round = call;
    round.graph.problem.batch = std::min(samples, p.batch - first);
    round.at.x = static_cast<T*>(call.at.x) + first * p.inputs * p.input_area();
    round.at.y = static_cast<T*>(call.at.y) + first * p.outputs * p.output_area();
    if (call.graph.pass == ConvolutionPass::kWeightGradient && first > 0) round.accumulate = true;
    if (!TryOneDnnConvolution(round)) RunIm2colOnCpu<T>(context, round);
  }
}

void ConvolveOnCpu(const KernelContext& context, const ConvolutionCall& call) {
  WithFloatType(call.graph.dtype, [&]<typename T>(T) { ConvolveInRounds<T>(context, call); });
}

}  // namespace

int64_t ConvolutionWorkspaceBytes(const kernels::ConvolutionGraph& graph, int threads) {
  ConvolutionProblem round = graph.problem;
  round.batch = SamplesInRound(round);
  return std::max(OneDnnBytes(round, graph.pass, threads),
                  kernels::Im2colPlan(round, kMostColumnElements).bytes +
                      round.weight_elements() * SizeOf(kFloat32));
}

}  // namespace tessera::cpu

namespace tessera::kernels {

#define TESSERA_CONVOLVE_ON_CPU(Kernel)                       \
  void Kernel::RunOnCpu(const KernelContext& context) const { \
    cpu::ConvolveOnCpu(context, ConvolutionCallOf(*this));    \
  }
TESSERA_CONVOLUTION_KERNELS(TESSERA_CONVOLVE_ON_CPU)

}  // namespace tessera::kernels
