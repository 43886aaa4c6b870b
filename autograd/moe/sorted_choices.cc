#include "tessera/autograd/moe/sorted_choices.h"

#include "tessera/tensor/kernels/experts.h"
#include "tessera/tensor/launch.h"

namespace tessera::moe {
namespace {

Tensor AsMatrixIfDefined(const Tensor& x) { return x ? x.AsMatrix() : x; }

}  // namespace

SortedChoices SortedChoices::Of(const Tensor& choices, int64_t experts) {
  Device& device = choices.device();
  SortedChoices sorted{.offsets = Tensor::Empty(device, {experts + 1}, kInt32),
                       .order = Tensor::Empty(device, {choices.elements()}, kInt32),
                       .rows = Tensor::EmptyLike(choices.AsMatrix())};
  Launch(kernels::SortByExpert{.choices = choices.AsMatrix(),
                               .offsets = sorted.offsets,
                               .order = sorted.order,
                               .rows = sorted.rows});
  return sorted;
}

Tensor SortedChoices::NewRows(const Tensor& x) const {
  return Tensor::Empty(x.device(), {order.elements(), x.shape().columns()}, x.dtype());
}

void SortedChoices::Gather(const Tensor& x, const Tensor& sorted, const Tensor& weights) const {
  Launch(kernels::GatherChoices{.x = x.AsMatrix(),
                                .order = order,
                                .weights = AsMatrixIfDefined(weights),
                                .sorted = sorted,
                                .slots = rows.shape()[1]});
}

void SortedChoices::Combine(const Tensor& sorted, const Destination& out,
                            const Tensor& weights) const {
  Launch(kernels::CombineChoices{.sorted = sorted,
                                 .rows = rows,
                                 .weights = AsMatrixIfDefined(weights),
                                 .out = Destination{out.tensor.AsMatrix(), out.accumulate}});
}

Tensor SortedChoices::CombineBackward(const Tensor& sorted, const Tensor& weights,
                                      const Tensor& out_gradient,
                                      const Tensor& sorted_gradient) const {
  Tensor weights_gradient = Tensor::EmptyLike(weights);
  Launch(kernels::CombineChoicesBackward{.sorted = sorted,
                                         .rows = rows,
                                         .weights = weights.AsMatrix(),
                                         .out_gradient = out_gradient.AsMatrix(),
                                         .sorted_gradient = sorted_gradient,
                                         .weights_gradient = weights_gradient.AsMatrix()});
  return weights_gradient;
}

}  // namespace tessera::moe
