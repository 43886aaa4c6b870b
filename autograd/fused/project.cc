#include <numeric>

#include "absl/strings/str_join.h"
#include "tessera/autograd/fused.h"
#include "tessera/autograd/fused/layers.h"
#include "tessera/autograd/ops/view.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/launch.h"

namespace tessera::fused {

Variable Project(const Variable& x, const std::vector<Linear*>& layers, const Variable& residual) {
  if (const auto projection = internal::FusedLayers::Join(layers)) {
    return ops::Project(x, *projection, residual);
  }
  std::vector<Variable> results;
  results.reserve(layers.size());
  for (Linear* layer : layers) results.push_back((*layer)(x));
  Variable y = results.size() == 1 ? results.front() : ops::Cat(results, -1);
  if (!residual) return y;
  TESSERA_CHECK(residual.shape() == y.shape(), "the residual is ", residual.tensor().Describe(),
                ", but the result is ", y.shape().ToString());
  return ops::Add(y, ops::Cast(residual, y.dtype()));
}

std::vector<Variable> Split(const Variable& x, const std::vector<int64_t>& widths) {
  TESSERA_CHECK(x && x.shape().rank() >= 1 &&
                    std::ranges::all_of(widths, [](int64_t width) { return width >= 0; }) &&
                    std::reduce(widths.begin(), widths.end()) == x.shape().columns(),
                "Split cannot cut ", x.tensor().Describe(), " into widths of [",
                absl::StrJoin(widths, ", "), "]");
  const auto rule = [widths, shape = x.shape(), dtype = x.dtype(),
                     device = &x.device()](Gradients& g) {
    Tensor whole = Tensor::Empty(*device, shape, dtype);
    int64_t column = 0;
    for (int i = 0; i < std::ssize(widths); column += widths[i++]) {
      Tensor part = g.Take(i);
      if (!part) part = Tensor::Full(*device, shape.With(-1, widths[i]), dtype, 0);
      Launch(kernels::CopyColumns{part, whole, 0, column, widths[i]});
    }
    g.Give(0, std::move(whole));
  };
  const std::shared_ptr<Node> node =
      Differentiates({&x}) ? Node::Create("Split", {&x}, std::ssize(widths), rule) : nullptr;
  std::vector<Variable> parts;
  int64_t column = 0;
  for (int i = 0; i < std::ssize(widths); column += widths[i++]) {
    const Tensor part = Tensor::Empty(x.device(), x.shape().With(-1, widths[i]), x.dtype());
    Launch(kernels::CopyColumns{x.tensor(), part, column, 0, widths[i]});
    parts.emplace_back(part, Edge{node, i});
  }
  return parts;
}

}  // namespace tessera::fused
