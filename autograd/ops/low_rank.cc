#include "tessera/autograd/ops/low_rank.h"

#include "tessera/autograd/ops/dropout_mask.h"
#include "tessera/autograd/ops/stacked.h"
#include "tessera/tensor/kernels/elementwise.h"
#include "tessera/tensor/kernels/gemm.h"
#include "tessera/tensor/launch.h"

namespace tessera::ops {
namespace {

Tensor Dropped(const Tensor& x, const kernels::DropoutMask& mask) {
  return mask.probability == 0 ? x : ApplyMask(mask, x, Tensor::EmptyLike(x));
}

void ScaleInPlace(const Tensor& x, float factor) {
  if (factor != 1) Launch(kernels::ScaleAdd{.x = x, .factor = factor, .out = x});
}

}  // namespace

LowRank::Activation LowRank::Reduce(const Tensor& x, int64_t first_input) const {
  const NameScope scope(name);
  const kernels::DropoutMask mask = ForTokens(DrawMask(dropout), x, first_input);
  const int64_t rows = x.shape().rows();
  int64_t ranks = 0;
  for (const Variable& each : a) ranks += each.shape()[0];
  const Tensor hidden = Tensor::Empty(x.device(), {rows, ranks}, x.dtype());
  Launch(kernels::Gemm{.a = Dropped(x, mask),
                       .b = StackOf(a, &Variable::tensor),
                       .c = hidden,
                       .m = rows,
                       .n = ranks,
                       .k = x.shape().columns(),
                       .transpose_b = true});
  ScaleInPlace(hidden, scale);
  return {hidden, mask};
}

void LowRank::AddTo(const Activation& activation, const Tensor& y) const {
  const NameScope scope(name);
  const Tensor& hidden = activation.hidden;
  int64_t hidden_column = 0;
  for (size_t i = 0; i < b.size(); hidden_column += b[i++].shape()[1]) {
    Launch(kernels::Gemm{.a = hidden,
                         .b = b[i].tensor(),
                         .c = Destination{y, /*accumulate=*/true},
                         .m = hidden.shape().rows(),
                         .n = b[i].shape()[0],
                         .k = b[i].shape()[1],
                         .transpose_b = true,
                         .a_column = hidden_column,
                         .c_column = columns[i]});
  }
}

LowRankBackward::LowRankBackward(const LowRank& adapters, const LowRank::Activation& activation,
                                 Inputs& inputs)
    : first_input_(static_cast<int>(inputs.size())),
      columns_(adapters.columns),
      scale_(adapters.scale),
      mask_(activation.mask),
      a_(adapters.a.begin(), adapters.a.end()),
      b_(adapters.b.begin(), adapters.b.end()),
      hidden_(activation.hidden) {
  for (const Variable& each : adapters.a) inputs.push_back(&each);
  for (const Variable& each : adapters.b) inputs.push_back(&each);
}

const Tensor& LowRankBackward::HiddenGradient(const Tensor& y_gradient) const {
  if (hidden_gradient_) return hidden_gradient_;
  hidden_gradient_ = Tensor::EmptyLike(hidden_.Get());
  int64_t hidden_column = 0;
  for (size_t i = 0; i < b_.size(); ++i) {
    const Tensor& b = b_[i].Get();
    Launch(kernels::Gemm{.a = y_gradient,
                         .b = b,
                         .c = hidden_gradient_,
                         .m = y_gradient.shape().rows(),
                         .n = b.shape()[1],
                         .k = b.shape()[0],
                         .a_column = columns_[i],
                         .c_column = hidden_column});
    hidden_column += b.shape()[1];
  }
  ScaleInPlace(hidden_gradient_, scale_);
  return hidden_gradient_;
}

void LowRankBackward::AddInputGradient(const Tensor& y_gradient, const Tensor& x_gradient) const {
  const Tensor& hidden_gradient = HiddenGradient(y_gradient);
  const bool drops = mask_.probability > 0;
  const Tensor sum = drops ? Tensor::EmptyLike(x_gradient) : x_gradient;
  Launch(kernels::Gemm{.a = hidden_gradient,
                       .b = StackOf(a_, &Saved::Get),
                       .c = Destination{sum, /*accumulate=*/!drops},
                       .m = hidden_gradient.shape().rows(),
                       .n = sum.shape().columns(),
                       .k = hidden_gradient.shape().columns()});
  if (!drops) return;
  Launch(
      kernels::ScaleAdd{.x = ApplyMask(mask_, sum, sum), .addend = x_gradient, .out = x_gradient});
}

void LowRankBackward::WeightGradients(Gradients& g, const Tensor& y_gradient,
                                      const Tensor& x) const {
  const int count = static_cast<int>(a_.size());
  const int64_t rows = y_gradient.shape().rows();
  int64_t hidden_column = 0;
  for (int i = 0; i < count; hidden_column += b_[i++].Get().shape()[1]) {
    if (!g.Needs(first_input_ + count + i)) continue;
    const Shape& shape = b_[i].Get().shape();
    Launch(kernels::Gemm{.a = y_gradient,
                         .b = hidden_.Get(),
                         .c = g.Open(first_input_ + count + i, kFloat32),
                         .m = shape[0],
                         .n = shape[1],
                         .k = rows,
                         .transpose_a = true,
                         .a_column = columns_[i],
                         .b_column = hidden_column});
  }
  if (g.Needs(first_input_)) {
    absl::InlinedVector<Destination, 3> parts;
    for (int i = 0; i < count; ++i) parts.push_back(g.Open(first_input_ + i, kFloat32));
    WriteStacked(parts, [&](const Destination& gradient) {
      const Tensor& hidden_gradient = HiddenGradient(y_gradient);
      Launch(kernels::Gemm{.a = hidden_gradient,
                           .b = Dropped(x, mask_),
                           .c = gradient,
                           .m = hidden_gradient.shape().columns(),
                           .n = x.shape().columns(),
                           .k = rows,
                           .transpose_a = true});
    });
  }
  hidden_gradient_ = {};
}

}  // namespace tessera::ops
