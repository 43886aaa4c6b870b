// Convolution as GEMMs, for any call on either device. What each tap reads of x is unfolded into a
// matrix, the columns, with a row for each input channel and tap, and a column for each sample and
// output position. That is many times the size of x, so it is done in rounds.
#pragma once

#include <algorithm>

#include "tessera/tensor/kernels/convolution_call.h"
#include "tessera/tensor/kernels/gemm.h"
#include "tessera/tensor/kernels/im2col_math.h"

namespace tessera::kernels {

// The size of a round, and its two buffers. A round takes whole samples if they fit
// `most_column_elements`, otherwise some groups of one sample, and otherwise some channels of one
// group.
struct Im2colPlan {
  Im2colPlan(const ConvolutionProblem& p, int64_t most_column_elements) {
    const int64_t fitting =
        std::max<int64_t>(1, most_column_elements / (p.taps() * p.output_area()));
    const int64_t sample_elements = std::max(p.inputs * p.taps(), p.outputs) * p.output_area();
    samples = std::clamp<int64_t>(most_column_elements / sample_elements, 1, p.batch);
    groups = std::clamp<int64_t>(fitting / p.group_inputs(), 1, p.groups);
    channels = std::min(fitting, p.group_inputs());
    if (channels < p.group_inputs() && channels > kGemmMultiple)
      channels -= channels % kGemmMultiple;
    stride = RoundUp(samples * p.output_area(), kGemmMultiple);
    column_bytes = RoundUp(groups * channels * p.taps() * stride * SizeOf(kFloat32), kAlignment);
    bytes = column_bytes + RoundUp(p.outputs * stride * SizeOf(kFloat32), kAlignment);
  }

  int64_t samples;
  int64_t groups;
  int64_t channels;      // Of each group.
  int64_t stride;        // Of both buffers: the columns, and y with a row for each channel.
  int64_t column_bytes;  // They come first.
  int64_t bytes;
};

// One row-major matrix for each group.
template <typename T>
struct GroupMatrices {
  T* data = nullptr;
  int64_t stride = 0;
  int64_t group_stride = 0;
  bool transposed = false;
};

// c[m, n] = op(a)[m, k] * op(b)[k, n] for each group, plus the old c if `accumulate`.
template <typename T>
struct GroupGemm {
  int64_t groups = 0;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  GroupMatrices<T> a;
  GroupMatrices<T> b;
  GroupMatrices<float> c;
  bool accumulate = false;
};

// x, y and the bias are of type T. The GEMMs multiply `Factor`s, and forward and the input's
// gradient need their weight in that type. `Runner` has `ForEach(count, body)` and
// `Multiply(GroupGemm<Factor>)`.
template <typename T, typename Factor, typename Runner>
class Im2col {
 public:
  Im2col(const ConvolutionCall& call, const Im2colPlan& plan, const Runner& runner)
      : call_(call),
        p_(call.graph.problem),
        plan_(plan),
        runner_(runner),
        y_buffer_(static_cast<std::byte*>(call.workspace) + plan.column_bytes) {}

  void Run() const {
    const bool forward = call_.graph.pass == ConvolutionPass::kForward;
    auto* y = static_cast<T*>(call_.at.y);
    for (int64_t sample = 0; sample < p_.batch; sample += plan_.samples) {
      const int64_t samples = std::min(plan_.samples, p_.batch - sample);
      const Im2colRound round{p_, plan_.stride, sample, samples};
      const int64_t y_elements = samples * p_.outputs * p_.output_area();
      if (!forward) {
        runner_.ForEach(y_elements, PackY<T, Factor>{round, y, static_cast<Factor*>(y_buffer_)});
      }
      for (int64_t group = 0; group < p_.groups; group += plan_.groups) {
        for (int64_t channel = 0; channel < p_.group_inputs(); channel += plan_.channels) {
          RunRound(round, group, channel);
        }
      }
      if (forward) {
        runner_.ForEach(y_elements, UnpackY<T>{round, static_cast<float*>(y_buffer_),
                                               static_cast<const T*>(call_.bias), y});
      }
    }
  }

 private:
  void RunRound(Im2colRound round, int64_t group, int64_t channel) const {
    const int64_t groups = std::min(plan_.groups, p_.groups - group);
    const int64_t channels = std::min(plan_.channels, p_.group_inputs() - channel);
    round.first_channel = group * p_.group_inputs() + channel;
    const int64_t outputs = p_.group_outputs();
    const int64_t rows = channels * p_.taps();
    const int64_t positions = round.samples * p_.output_area();
    const int64_t planes = groups * channels * round.samples;

    // Each of these is a `Factor` where it is read, and fp32 where it is the result.
    const auto weight = [&]<typename U>(U, bool transposed) {
      const int64_t stride = p_.group_inputs() * p_.taps();
      U* first = static_cast<U*>(call_.at.weight) + group * outputs * stride + channel * p_.taps();
      return GroupMatrices<U>{first, stride, outputs * stride, transposed};
    };
    const auto columns = [&]<typename U>(U, bool transposed) {
      return GroupMatrices<U>{static_cast<U*>(call_.workspace), plan_.stride, rows * plan_.stride,
                              transposed};
    };
    const auto y = [&]<typename U>(U) {
      U* first = static_cast<U*>(y_buffer_) + group * outputs * plan_.stride;
      return GroupMatrices<U>{first, plan_.stride, outputs * plan_.stride};
    };

    auto* x = static_cast<T*>(call_.at.x);
    if (call_.graph.pass == ConvolutionPass::kInputGradient) {
      runner_.Multiply({groups, rows, positions, outputs, weight(Factor{}, true), y(Factor{}),
                        columns(float{}, false)});
      runner_.ForEach(planes * p_.input_area(),
                      Fold<T>{round, static_cast<float*>(call_.workspace), x});
      return;
    }
    runner_.ForEach(planes * p_.output_area(),
                    Unfold<T, Factor>{round, x, static_cast<Factor*>(call_.workspace)});
    if (call_.graph.pass == ConvolutionPass::kForward) {
      runner_.Multiply({groups, outputs, positions, rows, weight(Factor{}, false),
                        columns(Factor{}, false), y(float{}), channel > 0});
    } else {
      runner_.Multiply({groups, outputs, rows, positions, y(Factor{}), columns(Factor{}, true),
                        weight(float{}, false), call_.accumulate || round.first_sample > 0});
    }
  }

  const ConvolutionCall& call_;
  const ConvolutionProblem& p_;
  const Im2colPlan& plan_;
  const Runner& runner_;
  void* y_buffer_;
};

}  // namespace tessera::kernels
