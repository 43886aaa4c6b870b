// The three convolution kernels as one call with raw pointers, which every implementation takes.
#pragma once

#include "tessera/tensor/kernels/convolution.h"

namespace tessera::kernels {

enum class ConvolutionPass : uint8_t { kForward, kInputGradient, kWeightGradient };

// What a library compiles.
struct ConvolutionGraph {
  ConvolutionProblem problem;
  ConvolutionPass pass = ConvolutionPass::kForward;
  DType dtype = kFloat32;  // Of every operand but the weight's gradient, which is fp32.
  bool deterministic = true;

  auto operator<=>(const ConvolutionGraph&) const = default;
};

// A pass writes one of these and reads the other two. In backward, y and the one that is written
// are gradients.
struct ConvolutionPointers {
  void* x = nullptr;
  void* weight = nullptr;
  void* y = nullptr;
};

struct ConvolutionCall {
  ConvolutionGraph graph;
  ConvolutionPointers at;
  const void* bias = nullptr;  // Forward only.
  bool accumulate = false;     // The weight's gradient only.
  void* workspace = nullptr;
  int64_t workspace_bytes = 0;
};

inline ConvolutionCall ConvolutionCallOf(const ConvolutionForward& k) {
  return {.graph = {k.problem, ConvolutionPass::kForward, k.x.dtype()},
          .at = {const_cast<void*>(k.x.data()), const_cast<void*>(k.weight.data()), k.y.data()},
          .bias = k.bias.data(),
          .workspace = k.workspace.data(),
          .workspace_bytes = k.workspace.bytes()};
}

inline ConvolutionCall ConvolutionCallOf(const ConvolutionInputGradient& k) {
  return {.graph = {k.problem, ConvolutionPass::kInputGradient, k.weight.dtype(), k.deterministic},
          .at = {k.x_gradient.data(), const_cast<void*>(k.weight.data()),
                 const_cast<void*>(k.y_gradient.data())},
          .workspace = k.workspace.data(),
          .workspace_bytes = k.workspace.bytes()};
}

inline ConvolutionCall ConvolutionCallOf(const ConvolutionWeightGradient& k) {
  return {.graph = {k.problem, ConvolutionPass::kWeightGradient, k.x.dtype(), k.deterministic},
          .at = {const_cast<void*>(k.x.data()), k.weight_gradient.data(),
                 const_cast<void*>(k.y_gradient.data())},
          .accumulate = k.weight_gradient.accumulate(),
          .workspace = k.workspace.data(),
          .workspace_bytes = k.workspace.bytes()};
}

}  // namespace tessera::kernels

// Expands `define(Kernel)` for each of them.
#define TESSERA_CONVOLUTION_KERNELS(define) \
  define(ConvolutionForward) define(ConvolutionInputGradient) define(ConvolutionWeightGradient)
