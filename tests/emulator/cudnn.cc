// cuDNN 9.19's attention on an H100: the graphs it accepts, their workspace, and the validation of
// their operands.
#include <algorithm>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "tessera/tensor/cuda/cudnn_library.h"
#include "tessera/tensor/dtype.h"
#include "tessera/tests/emulator/counters.h"
#include "tessera/tests/emulator/cudnn_context.h"
#include "tessera/tests/emulator/cudnn_convolution.h"
#include "tessera/tests/emulator/flash_attention.h"
#include "tessera/tests/emulator/injected_faults.h"

namespace tessera::emulator {
namespace {

// Null if the graph is accepted.
const char* ReasonToRefuse(const cuda::AttentionGraph& graph) {
  if (IsInjected(InjectedFault::kCudnnRefuses)) return "no engine supports the graph";
  if (std::min({graph.batch, graph.queries, graph.keys, graph.heads, graph.key_value_heads,
                graph.head_dim}) <= 0) {
    return "every dimension must be positive";
  }
  if (graph.head_dim % 8 != 0 || graph.head_dim > 256) {
    return "the head size must be a multiple of 8, and at most 256";
  }
  if (graph.backward && graph.queries == 1 && graph.keys == 1) {
    return "backward does not support one query with one key";
  }
  if (graph.causal && graph.queries > graph.keys) {
    return "a causal mask from the bottom right does not support more queries than keys";
  }
  if (graph.heads % graph.key_value_heads != 0) {
    return "the query heads must be a multiple of the key and value heads";
  }
  if (graph.window > 0 && !graph.causal) return "a sliding window needs a causal mask";
  for (const auto& [stride, heads] : {std::pair(graph.query_stride, graph.heads),
                                      {graph.key_stride, graph.key_value_heads},
                                      {graph.value_stride, graph.key_value_heads},
                                      {graph.output_stride, graph.heads}}) {
    if (stride % 8 != 0) return "a stride is not a multiple of 16 bytes";
    if (stride < heads * graph.head_dim) return "a stride is shorter than its heads";
  }
  return nullptr;
}

// Fitted to the sizes that the library asks for.
int64_t AttentionWorkspaceBytes(const cuda::AttentionGraph& graph) {
  if (IsInjected(InjectedFault::kCudnnGreedy)) return 1024 * kGiB;
  constexpr int64_t kFixedBytes = 256;
  if (!graph.backward) return graph.queries == 1 ? 0 : kFixedBytes;
  int64_t head_bytes = 4 * graph.queries;  // The sums of dO * O.
  // Either dS in bf16, in whole tiles, or dQ in fp32.
  head_bytes += graph.deterministic ? 2 * RoundUp(graph.queries, 64) * RoundUp(graph.keys, 128)
                                    : 4 * graph.queries * graph.head_dim;
  // Each query head's own dK and dV, in bf16.
  if (graph.heads != graph.key_value_heads) head_bytes += 4 * graph.keys * graph.head_dim;
  return kFixedBytes + graph.batch * graph.heads * head_bytes;
}

class EmulatedPlan : public cuda::Cudnn::AttentionPlan {
 public:
  EmulatedPlan(std::shared_ptr<const CudnnContext> context, const cuda::AttentionGraph& graph)
      : context_(std::move(context)),
        graph_(graph),
        workspace_bytes_(AttentionWorkspaceBytes(graph)) {}

  int64_t workspace_bytes() const override { return workspace_bytes_; }

  void Run(const cuda::AttentionPointers& pointers, void* workspace) override {
    const LibraryWorkspace scratch = context_->BeginRun(workspace, workspace_bytes_);
    const cuda::AttentionPointers backings = BindOperands(pointers, workspace);
    const float error_factor = ErrorFactor(graph_.backward ? InjectedFault::kWrongAttentionBackward
                                                           : InjectedFault::kWrongAttentionForward);
    Count(&CallCounts::fused_attentions);
    cuda::AttentionGraph graph = graph_;
    if (IsInjected(InjectedFault::kCudnnIgnoresModifiers)) {
      graph.softcap = 0;
      graph.has_documents = false;
    }
    Scheduler::Get().Submit(StreamOf(context_->stream), [=] {
      scratch.Spoil();
      RunFlashAttention(graph, backings, error_factor);
    });
  }

 private:
  cuda::AttentionPointers BindOperands(cuda::AttentionPointers pointers, void* workspace) const {
    const auto rows = [&](int64_t positions, int64_t heads, int64_t stride) {
      return Region{.width = heads * graph_.head_dim * SizeOf(kBFloat16),
                    .count = graph_.batch * positions,
                    .pitch = stride * SizeOf(kBFloat16)};
    };
    const Region query = rows(graph_.queries, graph_.heads, graph_.query_stride);
    const Region key = rows(graph_.keys, graph_.key_value_heads, graph_.key_stride);
    const Region value = rows(graph_.keys, graph_.key_value_heads, graph_.value_stride);
    const Region output = rows(graph_.queries, graph_.heads, graph_.output_stride);
    const Region log_sum_exp =
        Region::Dense(nullptr, graph_.batch * graph_.heads * graph_.queries * SizeOf(kFloat32));

    const bool forward = !graph_.backward;
    CudnnOperands operands(context_->gpu);
    operands.Bind(pointers.query, query, /*written=*/false, "attention's query");
    operands.Bind(pointers.key, key, /*written=*/false, "attention's key");
    operands.Bind(pointers.value, value, /*written=*/false, "attention's value");
    operands.Bind(pointers.output, output, /*written=*/forward, "attention's output");
    operands.Bind(pointers.log_sum_exp, log_sum_exp, /*written=*/forward,
                  "attention's log-sum-exp");
    if (graph_.has_documents) {
      operands.Bind(
          pointers.query_ends,
          Region::Dense(nullptr, graph_.batch * graph_.query_ends_stride() * SizeOf(kInt32)),
          /*written=*/false, "attention's document mask");
    } else if (pointers.query_ends != nullptr) {
      Fault("attention has a document mask, but its graph has no documents");
    }
    if (graph_.backward) {
      operands.Bind(pointers.output_gradient, output, /*written=*/false, "attention's dO");
      operands.Bind(pointers.query_gradient, query, /*written=*/true, "attention's dQ");
      operands.Bind(pointers.key_gradient, key, /*written=*/true, "attention's dK");
      operands.Bind(pointers.value_gradient, value, /*written=*/true, "attention's dV");
    }
    operands.Bind(workspace, Region::Dense(nullptr, workspace_bytes_), /*written=*/true,
                  "cuDNN's workspace");
    return pointers;
  }

  std::shared_ptr<const CudnnContext> context_;
  cuda::AttentionGraph graph_;
  int64_t workspace_bytes_;
};

class EmulatedCudnn : public cuda::Cudnn {
 public:
  explicit EmulatedCudnn(cudaStream_t stream)
      : context_(std::make_shared<CudnnContext>(CudnnContext{stream, StreamOf(stream).gpu})) {
    if (CurrentGpu() != context_->gpu) Fault("cuDNN was opened for another GPU's stream");
  }

  ~EmulatedCudnn() override {
    if (context_.use_count() > 1) Fault("a cuDNN plan outlives its handle");
  }

  std::string version() const override { return "9.19.0 (emulated)"; }

  absl::StatusOr<std::unique_ptr<AttentionPlan>> Compile(
      const cuda::AttentionGraph& graph) override {
    CheckCaller();
    if (const char* reason = ReasonToRefuse(graph)) return absl::UnimplementedError(reason);
    return std::unique_ptr<AttentionPlan>(std::make_unique<EmulatedPlan>(context_, graph));
  }

  absl::StatusOr<std::unique_ptr<ConvolutionPlan>> Compile(const kernels::ConvolutionGraph& graph,
                                                           int64_t most_workspace_bytes) override {
    CheckCaller();
    return CompileConvolution(context_, graph, most_workspace_bytes);
  }

 private:
  std::shared_ptr<const CudnnContext> context_;
};

}  // namespace
}  // namespace tessera::emulator

namespace tessera::cuda {

absl::StatusOr<std::unique_ptr<Cudnn>> Cudnn::Open(cudaStream_t stream) {
  if (emulator::IsInjected(emulator::InjectedFault::kNoCudnn)) {
    return absl::UnavailableError("cannot load libcudnn.so.9");
  }
  return std::unique_ptr<Cudnn>(std::make_unique<emulator::EmulatedCudnn>(stream));
}

}  // namespace tessera::cuda
