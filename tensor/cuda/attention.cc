// Attention uses cuDNN's fused kernels where it supports the call, and the tiled kernels otherwise.
#include "tessera/tensor/cuda/attention_call.h"
#include "tessera/tensor/cuda/context.h"
#include "tessera/tensor/cuda/fused_attention.h"

namespace tessera::cuda {
namespace {

template <typename Mode>
auto* FromColumn(const Mode& operand, int64_t column) {
  return operand.template data<std::byte>() + column * SizeOf(operand.dtype());
}

template <typename Kernel>
AttentionCall CallOf(const Kernel& k) {
  return {.problem = k.problem,
          .dtype = k.query.dtype(),
          .has_documents = static_cast<bool>(k.document_starts),
          .query = FromColumn(k.query, k.problem.query_column),
          .key = FromColumn(k.key, k.problem.key_column),
          .value = FromColumn(k.value, k.problem.value_column),
          .output = const_cast<void*>(k.output.data()),
          .log_sum_exp = const_cast<float*>(k.log_sum_exp.template data<float>()),
          .document_starts = k.document_starts.template data<int32_t>(),
          .query_stride = k.query.columns(),
          .key_stride = k.key.columns(),
          .value_stride = k.value.columns(),
          .workspace = k.workspace.data()};
}

void RunAttention(const KernelContext& context, const AttentionCall& call) {
  if (!NativeOf(context).fused_attention->TryRun(context, call)) RunTiledAttention(context, call);
}

}  // namespace
}  // namespace tessera::cuda

namespace tessera::kernels {

void AttentionForward::RunOnCuda(const KernelContext& context) const {
  if (output.elements() > 0) cuda::RunAttention(context, cuda::CallOf(*this));
}

void AttentionBackward::RunOnCuda(const KernelContext& context) const {
  if (output.elements() == 0) return;
  cuda::AttentionCall call = cuda::CallOf(*this);
  call.backward = true;
  call.deterministic = deterministic;
  call.output_gradient = output_gradient.data();
  call.query_gradient = cuda::FromColumn(query_gradient, problem.query_column);
  call.key_gradient = cuda::FromColumn(key_gradient, problem.key_column);
  call.value_gradient = cuda::FromColumn(value_gradient, problem.value_column);
  cuda::RunAttention(context, call);
}

}  // namespace tessera::kernels
