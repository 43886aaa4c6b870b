// An interface to cuDNN's attention and convolution that exposes no cuDNN type. cudnn_library.cc
// implements it with the library, cudnn_absent.cc is the stub for builds without cuDNN, and the
// emulator has its own implementation.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "tessera/tensor/cuda/attention_graph.h"
#include "tessera/tensor/kernels/convolution_call.h"

namespace tessera::cuda {

// All are aligned to 16 bytes. A gradient is laid out like its tensor.
struct AttentionPointers {
  const void* query = nullptr;
  const void* key = nullptr;
  const void* value = nullptr;
  void* output = nullptr;        // Backward only reads this and the next.
  float* log_sum_exp = nullptr;  // Dense [batch, heads, queries].
  // Backward only.
  const void* output_gradient = nullptr;
  void* query_gradient = nullptr;
  void* key_gradient = nullptr;
  void* value_gradient = nullptr;
  // With documents: [batch, query_ends_stride()], the first query past each key's document. Every
  // query must be left a key. It goes by key because an A100's backward refuses a vector by query.
  const int32_t* query_ends = nullptr;
};

// A cuDNN handle that queues its work on one stream. Only the training thread may use it.
class Cudnn {
 public:
  // A compiled graph. It must not outlive its handle.
  template <typename Pointers>
  class Plan {
   public:
    virtual ~Plan() = default;

    virtual int64_t workspace_bytes() const = 0;
    // `workspace` is aligned to 256 bytes. Throws `Error` on failure.
    virtual void Run(const Pointers& pointers, void* workspace) = 0;
  };
  using AttentionPlan = Plan<AttentionPointers>;
  using ConvolutionPlan = Plan<kernels::ConvolutionPointers>;  // They are aligned to 16 bytes.

  // Loads the library on first use, or says why it cannot. The stream's GPU must be current.
  static absl::StatusOr<std::unique_ptr<Cudnn>> Open(cudaStream_t stream);
  // For a GPU that need not exist, described in the JSON of cuDNN's device properties. Its plans
  // cannot run. `compute_capability` is 90 for 9.0. Only the real library has this function.
  static absl::StatusOr<std::unique_ptr<Cudnn>> OpenDescribed(const std::string& properties,
                                                              int compute_capability);
  virtual ~Cudnn() = default;

  // Like "9.19.0".
  virtual std::string version() const = 0;
  // Takes up to a few seconds. The failure is cuDNN's reason for refusing the graph.
  virtual absl::StatusOr<std::unique_ptr<AttentionPlan>> Compile(const AttentionGraph& graph) = 0;
  // Takes the first engine, in the order of cuDNN's heuristic, that fits the workspace and sums the
  // products themselves in fp32: no TF32, FFT or Winograd.
  virtual absl::StatusOr<std::unique_ptr<ConvolutionPlan>> Compile(
      const kernels::ConvolutionGraph& graph, int64_t most_workspace_bytes) = 0;
};

}  // namespace tessera::cuda
