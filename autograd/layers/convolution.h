// Layers with the parameter names, shapes and initial values of PyTorch's `nn.Conv1d` and
// `nn.Conv2d`:
//
//   convolution::Conv2d stem{Child("stem"), {.inputs = 3, .outputs = 64, .kernel = 7, .stride =
//   2}};
#pragma once

#include <optional>

#include "tessera/autograd/module.h"
#include "tessera/autograd/ops/convolution.h"

namespace tessera::convolution {

// See `ops::ConvOptions`.
template <typename Extent>
struct Options {
  int64_t inputs = 0;  // Channels.
  int64_t outputs = 0;
  Extent kernel = 0;
  Extent stride = 1;
  Extent padding = 0;
  Extent dilation = 1;
  int64_t groups = 1;
  bool bias = true;          // Uniform within 1 / sqrt(the inputs that one output reads).
  std::optional<Init> init;  // Of the weight; the same if unset.
};

template <typename Extent>
class Conv : public Layer<Variable(Variable)> {
 public:
  Conv(const Place& place, const Options<Extent>& options);

  const Parameter& weight() const { return weight_; }
  const Parameter& bias() const { return bias_; }

 private:
  Variable Forward(const Variable& x) override;

  ops::ConvOptions<Extent> options_;
  Parameter weight_;
  Parameter bias_;
};

extern template class Conv<int64_t>;
extern template class Conv<ops::HeightAndWidth>;
using Conv1d = Conv<int64_t>;
using Conv2d = Conv<ops::HeightAndWidth>;

}  // namespace tessera::convolution
