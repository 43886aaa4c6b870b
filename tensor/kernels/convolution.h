// Two-dimensional convolution, which as in PyTorch is a cross-correlation with zero padding. A
// one-dimensional convolution has a height of 1. Products are summed in fp32.
#pragma once

#include <compare>

#include "tessera/tensor/kernel.h"

namespace tessera::kernels {

struct ConvolutionAxis {
  int64_t input = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t padding = 0;  // On each side.
  int64_t dilation = 1;

  // From the kernel's first tap to its last. It is at most the padded input.
  TESSERA_HOST_DEVICE int64_t span() const { return dilation * (kernel - 1) + 1; }
  TESSERA_HOST_DEVICE int64_t output() const { return (input + 2 * padding - span()) / stride + 1; }

  // The input position that a tap of an output position reads; negative in the padding.
  TESSERA_HOST_DEVICE int64_t InputOf(int64_t position, int64_t tap) const {
    const int64_t at = position * stride + tap * dilation - padding;
    return at < input ? at : -1;
  }
  // The output position whose tap reads an input position; negative if there is none.
  TESSERA_HOST_DEVICE int64_t OutputOf(int64_t position, int64_t tap) const {
    const int64_t start = position + padding - tap * dilation;
    return start % stride == 0 && start + span() <= input + 2 * padding ? start / stride : -1;
  }

  auto operator<=>(const ConvolutionAxis&) const = default;
};

// x is [batch, inputs, height.input, width.input], the weight is [outputs, inputs / groups,
// height.kernel, width.kernel], and y is [batch, outputs, height.output(), width.output()]. No
// extent is zero.
struct ConvolutionProblem {
  int64_t batch = 0;
  int64_t inputs = 0;  // Channels.
  int64_t outputs = 0;
  int64_t groups = 1;
  ConvolutionAxis height;
  ConvolutionAxis width;

  TESSERA_HOST_DEVICE int64_t group_inputs() const { return inputs / groups; }
  TESSERA_HOST_DEVICE int64_t group_outputs() const { return outputs / groups; }
  TESSERA_HOST_DEVICE int64_t taps() const { return height.kernel * width.kernel; }
  TESSERA_HOST_DEVICE int64_t input_area() const { return height.input * width.input; }
  TESSERA_HOST_DEVICE int64_t output_area() const { return height.output() * width.output(); }
  bool is_depthwise() const { return groups > 1 && groups == inputs; }

  int64_t x_elements() const { return batch * inputs * input_area(); }
  int64_t weight_elements() const { return outputs * group_inputs() * taps(); }
  int64_t y_elements() const { return batch * outputs * output_area(); }
  // Of forward, and of each gradient. Taps in the padding count.
  double Flops() const { return 2.0 * batch * output_area() * weight_elements(); }

  auto operator<=>(const ConvolutionProblem&) const = default;
};

// All operands have one dtype.
struct ConvolutionForward {
  In x;
  In weight;
  In bias;  // Optional: [outputs]. In bf16, y may be rounded before it is added, too.
  Out y;
  ConvolutionProblem problem;
  Out workspace;
  int64_t WorkspaceBytes(const DeviceTraits& device) const;
  double Flops() const { return problem.Flops(); }
  TESSERA_KERNEL(ConvolutionForward, x, weight, bias, y, workspace);
};

struct ConvolutionInputGradient {
  In y_gradient;
  In weight;
  Out x_gradient;
  ConvolutionProblem problem;
  bool deterministic = true;  // Otherwise two runs may differ in their last bits.
  Out workspace;
  int64_t WorkspaceBytes(const DeviceTraits& device) const;
  double Flops() const { return problem.Flops(); }
  TESSERA_KERNEL(ConvolutionInputGradient, y_gradient, weight, x_gradient, workspace);
};

struct ConvolutionWeightGradient {
  In y_gradient;
  In x;
  Sink weight_gradient;  // fp32, and never rounded to bf16 on the way.
  ConvolutionProblem problem;
  bool deterministic = true;
  Out workspace;
  int64_t WorkspaceBytes(const DeviceTraits& device) const;
  double Flops() const { return problem.Flops(); }
  TESSERA_KERNEL(ConvolutionWeightGradient, y_gradient, x, weight_gradient, workspace);
};

}  // namespace tessera::kernels
