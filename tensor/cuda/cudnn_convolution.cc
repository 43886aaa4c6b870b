#include "tessera/tensor/cuda/cudnn_convolution.h"

#include "tessera/tensor/cuda/convolution.h"
#include "tessera/tensor/cuda/convolution_plan.h"
#include "tessera/tensor/cuda/self_check.h"

namespace tessera::cuda {
namespace {

const char* ResultOf(kernels::ConvolutionPass pass) {
  if (pass == kernels::ConvolutionPass::kForward) return "output";
  return pass == kernels::ConvolutionPass::kInputGradient ? "input gradient" : "weight gradient";
}

}  // namespace

bool CudnnConvolution::TryRun(const KernelContext& context, const kernels::ConvolutionCall& call) {
  if (!SuitsCudnn(call.graph)) return false;
  if (const absl::Status ready = Prepare(context, call); !ready.ok()) {
    notes_->insert(absl::StrCat("convolution is by im2col: ", ready.message()));
    return false;
  }
  notes_->insert("convolution is by cuDNN " + cudnn_->version());
  Run(context, call);
  return true;
}

absl::Status CudnnConvolution::Prepare(const KernelContext& context,
                                       const kernels::ConvolutionCall& call) {
  for (const void* address : {call.at.x, call.at.weight, call.at.y}) {
    if (reinterpret_cast<uintptr_t>(address) % 16 != 0) {
      return Refusal("cuDNN needs operands that are aligned to 16 bytes");
    }
  }
  TESSERA_RETURN_IF_ERROR(cudnn_.Open());
  TESSERA_RETURN_IF_ERROR(trust_);
  TESSERA_RETURN_IF_ERROR(Compile(call.graph));
  const kernels::ConvolutionGraph small = SmallConvolutionLike(call.graph);
  TESSERA_RETURN_IF_ERROR(Compile(small));
  if (!checked_.insert(small).second) return absl::OkStatus();
  trust_ =
      SelfCheck("cuDNN's convolution", "im2col", [&] { return CompareWithPlain(context, small); });
  if (!trust_.ok()) notes_->erase("convolution is by cuDNN " + cudnn_->version());
  return trust_;
}

absl::Status CudnnConvolution::Compile(const kernels::ConvolutionGraph& graph) {
  auto found = compiled_.find(graph);
  if (found == compiled_.end()) {
    const int64_t most_bytes = CudnnConvolutionLayout(graph).cudnn.bytes;
    found = compiled_.emplace(graph, cudnn_->Compile(graph, most_bytes)).first;
  }
  if (found->second.ok()) return absl::OkStatus();
  return Refusal("cuDNN refuses its ", ResultOf(graph.pass), ": ",
                 found->second.status().message());
}

absl::Status CudnnConvolution::CompareWithPlain(const KernelContext& context,
                                                const kernels::ConvolutionGraph& graph) {
  // Each implementation has its own operands, which start with the same values.
  struct Operands {
    CheckArray x, weight, y;
  };
  const kernels::ConvolutionProblem& p = graph.problem;
  const CheckArray workspace(context, ConvolutionWorkspaceBytes(graph));
  const auto result_of = [&](const auto& run) {
    Operands of{{context, p.x_elements(), graph.dtype, 1},
                {context, p.weight_elements(), graph.dtype, 2},
                {context, p.y_elements(), graph.dtype, 3}};
    run(kernels::ConvolutionCall{.graph = graph,
                                 .at = {of.x.data(), of.weight.data(), of.y.data()},
                                 .workspace = workspace.data()});
    return of;
  };
  const Operands plain = result_of([&](const auto& call) { RunPlainConvolution(context, call); });
  const Operands fast = result_of([&](const auto& call) { Run(context, call); });
  const auto written = graph.pass == kernels::ConvolutionPass::kForward         ? &Operands::y
                       : graph.pass == kernels::ConvolutionPass::kInputGradient ? &Operands::x
                                                                                : &Operands::weight;
  return (fast.*written).Compare(plain.*written, ResultOf(graph.pass));
}

void CudnnConvolution::Run(const KernelContext& context, const kernels::ConvolutionCall& call) {
  RunLibraryConvolution(context, call,
                        [&](const kernels::ConvolutionPointers& at, void* workspace) {
                          (*compiled_.at(call.graph))->Run(at, workspace);
                        });
}

}  // namespace tessera::cuda
