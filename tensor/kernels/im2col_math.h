// The copies around the GEMMs of im2col.h, each written as the work of one thread for one index.
#pragma once

#include "tessera/tensor/kernels/convolution.h"

namespace tessera::kernels {

struct Im2colRound {
  // An index runs over channels, then the round's samples, then the positions of a plane.
  struct Place {
    int64_t channel;
    int64_t sample;
    int64_t position;
  };

  TESSERA_HOST_DEVICE Place PlaceOf(int64_t index, int64_t area) const {
    const int64_t plane = index / area;
    return {plane / samples, plane % samples, index - plane * area};
  }
  // Where a place's plane starts in x.
  TESSERA_HOST_DEVICE int64_t XPlane(const Place& at) const {
    return ((first_sample + at.sample) * p.inputs + first_channel + at.channel) * p.input_area();
  }
  // Where a place is in y.
  TESSERA_HOST_DEVICE int64_t YElement(const Place& at) const {
    return ((first_sample + at.sample) * p.outputs + at.channel) * output_area + at.position;
  }

  ConvolutionProblem p;
  int64_t stride = 0;  // Of both buffers.
  int64_t first_sample = 0;
  int64_t samples = 0;
  int64_t first_channel = 0;  // Of x.
  int64_t output_width = p.width.output();
  int64_t output_area = p.output_area();
};

// Writes every tap of one input channel and output position.
template <typename T, typename Factor>
struct Unfold {
  TESSERA_HOST_DEVICE void operator()(int64_t index) const {
    const ConvolutionProblem& p = round.p;
    const Im2colRound::Place at = round.PlaceOf(index, round.output_area);
    const T* plane = x + round.XPlane(at);
    const int64_t down = at.position / round.output_width;
    const int64_t across = at.position - down * round.output_width;
    int64_t to = at.channel * p.taps() * round.stride + at.sample * round.output_area + at.position;
    for (int64_t i = 0; i < p.height.kernel; ++i) {
      const int64_t row = p.height.InputOf(down, i);
      for (int64_t j = 0; j < p.width.kernel; ++j, to += round.stride) {
        const int64_t column = p.width.InputOf(across, j);
        const bool inside = row >= 0 && column >= 0;
        columns[to] = Factor(inside ? static_cast<float>(plane[row * p.width.input + column]) : 0);
      }
    }
  }
  Im2colRound round;
  const T* x;
  Factor* columns;
};

// Sums the gradients of every tap that reads one element of x. It gathers, so it needs no atomics.
template <typename T>
struct Fold {
  TESSERA_HOST_DEVICE void operator()(int64_t index) const {
    const ConvolutionProblem& p = round.p;
    const Im2colRound::Place at = round.PlaceOf(index, p.input_area());
    const float* taps =
        columns + at.channel * p.taps() * round.stride + at.sample * round.output_area;
    const int64_t row = at.position / p.width.input;
    const int64_t column = at.position - row * p.width.input;
    float sum = 0;
    for (int64_t i = 0; i < p.height.kernel; ++i) {
      const int64_t down = p.height.OutputOf(row, i);
      for (int64_t j = 0; down >= 0 && j < p.width.kernel; ++j) {
        const int64_t across = p.width.OutputOf(column, j);
        if (across < 0) continue;
        sum += taps[(i * p.width.kernel + j) * round.stride + down * round.output_width + across];
      }
    }
    x[round.XPlane(at) + at.position] = T(sum);
  }
  Im2colRound round;
  const float* columns;
  T* x;
};

// Copies y to a matrix with a row for each channel.
template <typename T, typename Factor>
struct PackY {
  TESSERA_HOST_DEVICE void operator()(int64_t index) const {
    const Im2colRound::Place at = round.PlaceOf(index, round.output_area);
    matrix[at.channel * round.stride + at.sample * round.output_area + at.position] =
        Factor(static_cast<float>(y[round.YElement(at)]));
  }
  Im2colRound round;
  const T* y;
  Factor* matrix;
};

// The reverse, plus any bias.
template <typename T>
struct UnpackY {
  TESSERA_HOST_DEVICE void operator()(int64_t index) const {
    const Im2colRound::Place at = round.PlaceOf(index, round.output_area);
    float sum = matrix[at.channel * round.stride + at.sample * round.output_area + at.position];
    if (bias != nullptr) sum += static_cast<float>(bias[at.channel]);
    y[round.YElement(at)] = T(sum);
  }
  Im2colRound round;
  const float* matrix;
  const T* bias;
  T* y;
};

}  // namespace tessera::kernels
