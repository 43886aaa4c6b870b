#pragma once

#include <map>
#include <memory>
#include <utility>

#include "tessera/tensor/cuda/lazy_cudnn.h"
#include "tessera/tensor/cuda/queue.h"

namespace tessera::cuda {

// Runs one stream's convolutions with cuDNN. It caches compiled graphs, and checks each kind of
// call against `RunPlainConvolution` before first use.
class CudnnConvolution {
 public:
  // `notes` gets a sentence for each choice that is made.
  CudnnConvolution(LazyCudnn& cudnn, KernelNotes notes) : cudnn_(cudnn), notes_(std::move(notes)) {}

  // Returns false, having written nothing, if the caller must fall back to `RunPlainConvolution`.
  bool TryRun(const KernelContext& context, const kernels::ConvolutionCall& call);

 private:
  absl::Status Prepare(const KernelContext& context, const kernels::ConvolutionCall& call);
  absl::Status Compile(const kernels::ConvolutionGraph& graph);
  absl::Status CompareWithPlain(const KernelContext& context,
                                const kernels::ConvolutionGraph& graph);
  void Run(const KernelContext& context, const kernels::ConvolutionCall& call);

  LazyCudnn& cudnn_;
  KernelNotes notes_;
  absl::Status trust_;  // A wrong result disables every kind of call.
  std::map<kernels::ConvolutionGraph, absl::StatusOr<std::unique_ptr<Cudnn::ConvolutionPlan>>>
      compiled_;
  std::set<kernels::ConvolutionGraph> checked_;
};

}  // namespace tessera::cuda
