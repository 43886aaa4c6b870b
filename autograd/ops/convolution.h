// Convolution with PyTorch's layouts and meaning: a cross-correlation, with zeros as padding. Like
// every op that has a weight, it computes in the weight's dtype.
#pragma once

#include "tessera/autograd/variable.h"

namespace tessera::ops {

// One number for both dimensions of an image, or {height, width}.
struct HeightAndWidth {
  // NOLINTNEXTLINE(google-explicit-constructor)
  HeightAndWidth(int64_t both) : height(both), width(both) {}
  HeightAndWidth(int64_t height, int64_t width) : height(height), width(width) {}

  int64_t height;
  int64_t width;
};

template <typename Extent>
struct ConvOptions {
  Extent stride = 1;
  Extent padding = 0;  // On each side.
  Extent dilation = 1;
  int64_t groups = 1;  // Divides the inputs and the outputs. It equals the inputs for depthwise.
};
using Conv1dOptions = ConvOptions<int64_t>;
using Conv2dOptions = ConvOptions<HeightAndWidth>;

// x is [batch, inputs, length], the weight is [outputs, inputs / groups, kernel], and the bias is
// [outputs]. The result is [batch, outputs, (length + 2 * padding - dilation * (kernel - 1) - 1) /
// stride + 1]. If x has no batch dimension, neither has the result.
Variable Conv1d(const Variable& x, const Variable& weight, const Variable& bias = {},
                const Conv1dOptions& options = {});

// The same with a height and a width in place of the length, and of the kernel.
Variable Conv2d(const Variable& x, const Variable& weight, const Variable& bias = {},
                const Conv2dOptions& options = {});

}  // namespace tessera::ops
