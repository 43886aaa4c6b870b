#pragma once

#include "tessera/autograd/module.h"
#include "tessera/autograd/ops/norm.h"

namespace tessera {
namespace ops {

struct RmsNormOptions {
  float epsilon = 1e-5F;
  float weight_offset = 0;  // As in `NormOptions`. The weight starts at 1 - weight_offset.
  bool has_weight = true;
};

}  // namespace ops

// `norm(x)` normalizes x. `norm(x, addend)` returns both x + addend and its normalized form.
class Norm : public Layer<ops::Normalized(Variable, Variable)> {
 public:
  using Layer::operator();
  Variable operator()(const Variable& x) { return (*this)(x, {}).normalized; }

 protected:
  Norm(const Place& place, int64_t width, ops::NormOptions options, bool has_weight = true)
      : Layer(place),
        options_(options),
        weight_(has_weight
                    ? AddParameter("weight", {width}, Init::Constant(1 - options.weight_offset))
                    : Parameter()),
        bias_(options.centered ? AddParameter("bias", {width}, Init::Constant(0)) : Parameter()) {}

 private:
  ops::Normalized Forward(const Variable& x, const Variable& addend) override;

  ops::NormOptions options_;
  Parameter weight_;
  Parameter bias_;
};

class RmsNorm : public Norm {
 public:
  RmsNorm(const Place& place, int64_t width, float epsilon = 1e-5F)
      : Norm(place, width, {.centered = false, .epsilon = epsilon}) {}
  RmsNorm(const Place& place, int64_t width, const ops::RmsNormOptions& options)
      : Norm(place, width, {.epsilon = options.epsilon, .weight_offset = options.weight_offset},
             options.has_weight) {}
};

class LayerNorm : public Norm {
 public:
  LayerNorm(const Place& place, int64_t width, float epsilon = 1e-5F)
      : Norm(place, width, {.centered = true, .epsilon = epsilon}) {}
};

}  // namespace tessera
