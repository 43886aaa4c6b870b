#include "tessera/autograd/layers/convolution.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <type_traits>
#include <vector>

#include "absl/strings/str_join.h"
#include "tessera/tensor/error.h"

namespace tessera::convolution {
namespace {

std::vector<int64_t> KernelExtents(int64_t length) { return {length}; }
std::vector<int64_t> KernelExtents(ops::HeightAndWidth size) { return {size.height, size.width}; }

}  // namespace

template <typename Extent>
Conv<Extent>::Conv(const Place& place, const Options<Extent>& options)
    : Layer(place), options_{options.stride, options.padding, options.dilation, options.groups} {
  const auto [inputs, outputs, groups] =
      std::tuple(options.inputs, options.outputs, options.groups);
  std::vector<int64_t> extents = KernelExtents(options.kernel);
  TESSERA_CHECK(std::min({inputs, outputs, std::ranges::min(extents)}) > 0, "convolution ", path(),
                " needs positive inputs, outputs and kernel, not ", inputs, ", ", outputs, " and ",
                absl::StrJoin(extents, " x "));
  TESSERA_CHECK(groups > 0 && inputs % groups == 0 && outputs % groups == 0, "convolution ", path(),
                " cannot divide ", inputs, " inputs and ", outputs, " outputs into ", groups,
                " groups");
  extents.insert(extents.begin(), {outputs, inputs / groups});
  const Shape shape{std::span<const int64_t>(extents)};
  const int64_t fan_in = shape.elements() / outputs;
  const Init uniform = Init::Uniform(static_cast<float>(1 / std::sqrt(fan_in)));
  weight_ = AddParameter("weight", shape, options.init.value_or(uniform));
  if (options.bias) bias_ = AddParameter("bias", {outputs}, uniform);
}

template <typename Extent>
Variable Conv<Extent>::Forward(const Variable& x) {
  if constexpr (std::is_same_v<Extent, int64_t>) {
    return ops::Conv1d(x, weight_, bias_, options_);
  } else {
    return ops::Conv2d(x, weight_, bias_, options_);
  }
}

template class Conv<int64_t>;
template class Conv<ops::HeightAndWidth>;

}  // namespace tessera::convolution
