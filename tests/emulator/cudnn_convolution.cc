#include "tessera/tests/emulator/cudnn_convolution.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "tessera/tests/emulator/counters.h"
#include "tessera/tests/emulator/injected_faults.h"

namespace tessera::emulator {
namespace {

using kernels::ConvolutionGraph;
using kernels::ConvolutionPass;
using kernels::ConvolutionProblem;

// Null if the graph is accepted.
const char* ReasonToRefuseConvolution(const ConvolutionGraph& graph) {
  const ConvolutionProblem& p = graph.problem;
  if (IsInjected(InjectedFault::kCudnnRefuses)) return "no engine supports the graph";
  if (IsInjected(InjectedFault::kCudnnGreedy)) return "no engine fits the workspace";
  if (std::min({p.batch, p.inputs, p.outputs, p.groups, p.input_area(), p.taps()}) <= 0) {
    return "every dimension must be positive";
  }
  if (p.inputs % p.groups != 0 || p.outputs % p.groups != 0) {
    return "the groups must divide the channels";
  }
  if (graph.pass == ConvolutionPass::kWeightGradient && graph.dtype != kFloat32) {
    return "a weight's gradient must have the dtype of x";
  }
  return nullptr;
}

// The first choice in bf16 copies the operands, with channels innermost. Others need nothing.
int64_t EngineWorkspaceBytes(const ConvolutionGraph& graph, int64_t most_bytes) {
  ConvolutionProblem p = graph.problem;
  if (graph.dtype == kFloat32 || p.groups > 1) return 0;
  p.inputs = RoundUp(p.inputs, 8);
  p.outputs = RoundUp(p.outputs, 8);
  const int64_t bytes = 2 * (p.x_elements() + p.weight_elements() + p.y_elements()) + 16;
  return bytes <= most_bytes ? bytes : 0;
}

// Calls `visit(x, weight, y)` with the three elements of each product.
template <typename Visit>
void ForEachProduct(const ConvolutionProblem& p, Visit visit) {
  const int64_t height = p.height.output();
  const int64_t width = p.width.output();
  for (int64_t plane = 0; plane < p.batch * p.outputs; ++plane) {
    const int64_t output = plane % p.outputs;
    const int64_t first_input =
        plane / p.outputs * p.inputs + output / p.group_outputs() * p.group_inputs();
    for (int64_t tap = 0; tap < p.group_inputs() * p.taps(); ++tap) {
      const int64_t weight = output * p.group_inputs() * p.taps() + tap;
      const int64_t x = (first_input + tap / p.taps()) * p.input_area();
      const int64_t top = tap % p.taps() / p.width.kernel * p.height.dilation - p.height.padding;
      const int64_t left = tap % p.width.kernel * p.width.dilation - p.width.padding;
      for (int64_t i = 0, row = top; i < height; ++i, row += p.height.stride) {
        for (int64_t j = 0, column = left; j < width; ++j, column += p.width.stride) {
          if (row < 0 || row >= p.height.input || column < 0 || column >= p.width.input) continue;
          visit(x + row * p.width.input + column, weight, (plane * height + i) * width + j);
        }
      }
    }
  }
}

// Sums in fp32, and rounds once. `at` has backings.
template <typename T>
void ConvolveDirectly(const ConvolutionGraph& graph, const kernels::ConvolutionPointers& at,
                      float error_factor) {
  const ConvolutionProblem& p = graph.problem;
  const auto read = [](const void* data, int64_t i) {
    return static_cast<float>(static_cast<const T*>(data)[i]);
  };
  const auto sum_into = [&](void* result, int64_t elements, auto term) {
    std::vector<float> sums(elements);
    ForEachProduct(p, [&](int64_t x, int64_t weight, int64_t y) { term(sums, x, weight, y); });
    std::ranges::transform(sums, static_cast<T*>(result),
                           [&](float sum) { return T(sum * error_factor); });
  };
  switch (graph.pass) {
    case ConvolutionPass::kForward:
      return sum_into(at.y, p.y_elements(), [&](auto& sums, int64_t x, int64_t weight, int64_t y) {
        sums[y] += read(at.x, x) * read(at.weight, weight);
      });
    case ConvolutionPass::kInputGradient:
      return sum_into(at.x, p.x_elements(), [&](auto& sums, int64_t x, int64_t weight, int64_t y) {
        sums[x] += read(at.y, y) * read(at.weight, weight);
      });
    case ConvolutionPass::kWeightGradient:
      return sum_into(at.weight, p.weight_elements(),
                      [&](auto& sums, int64_t x, int64_t weight, int64_t y) {
                        sums[weight] += read(at.y, y) * read(at.x, x);
                      });
  }
}

class EmulatedConvolution : public cuda::Cudnn::ConvolutionPlan {
 public:
  EmulatedConvolution(std::shared_ptr<const CudnnContext> context, const ConvolutionGraph& graph,
                      int64_t workspace_bytes)
      : context_(std::move(context)), graph_(graph), workspace_bytes_(workspace_bytes) {}

  int64_t workspace_bytes() const override { return workspace_bytes_; }

  void Run(const kernels::ConvolutionPointers& pointers, void* workspace) override {
    const LibraryWorkspace scratch = context_->BeginRun(workspace, workspace_bytes_);
    CudnnOperands operands(context_->gpu);
    const auto bind = [&](void*& data, int64_t elements, ConvolutionPass writer, const char* name) {
      operands.Bind(data, Region::Dense(nullptr, elements * SizeOf(graph_.dtype)),
                    /*written=*/graph_.pass == writer, name);
    };
    const ConvolutionProblem& p = graph_.problem;
    kernels::ConvolutionPointers at = pointers;
    bind(at.x, p.x_elements(), ConvolutionPass::kInputGradient, "a convolution's x");
    bind(at.weight, p.weight_elements(), ConvolutionPass::kWeightGradient,
         "a convolution's weight");
    bind(at.y, p.y_elements(), ConvolutionPass::kForward, "a convolution's y");
    operands.Bind(workspace, Region::Dense(nullptr, workspace_bytes_), /*written=*/true,
                  "cuDNN's workspace");

    Count(&CallCounts::cudnn_convolutions);
    const float error_factor = ErrorFactor(InjectedFault::kWrongConvolution);
    Scheduler::Get().Submit(StreamOf(context_->stream), [=, graph = graph_] {
      scratch.Spoil();
      WithFloatType(graph.dtype,
                    [&]<typename T>(T) { ConvolveDirectly<T>(graph, at, error_factor); });
    });
  }

 private:
  std::shared_ptr<const CudnnContext> context_;
  ConvolutionGraph graph_;
  int64_t workspace_bytes_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<cuda::Cudnn::ConvolutionPlan>> CompileConvolution(
    std::shared_ptr<const CudnnContext> context, const ConvolutionGraph& graph,
    int64_t most_workspace_bytes) {
  if (const char* reason = ReasonToRefuseConvolution(graph))
    return absl::UnimplementedError(reason);
  return std::unique_ptr<cuda::Cudnn::ConvolutionPlan>(std::make_unique<EmulatedConvolution>(
      std::move(context), graph, EngineWorkspaceBytes(graph, most_workspace_bytes)));
}

}  // namespace tessera::emulator
