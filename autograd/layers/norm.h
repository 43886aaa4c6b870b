#pragma once

#include "tessera/autograd/module.h"
#include "tessera/autograd/ops/norm.h"

namespace tessera {

// `norm(x)` normalizes x. `norm(x, addend)` returns both x + addend and its normalized form.
class Norm : public Layer<ops::Normalized(Variable, Variable)> {
 public:
  using Layer::operator();
  Variable operator()(const Variable& x) { return (*this)(x, {}).normalized; }

 protected:
  Norm(const Place& place, int64_t width, ops::NormOptions options)
      : Layer(place),
        options_(options),
        weight_(AddParameter("weight", {width}, Init::Constant(1))),
        bias_(options.centered ? AddParameter("bias", {width}, Init::Constant(0)) : Parameter()) {}

 private:
  ops::Normalized Forward(const Variable& x, const Variable& addend) override {
    return ops::AddNorm(x, addend, weight_, bias_, options_);
  }

  ops::NormOptions options_;
  Parameter weight_;
  Parameter bias_;
};

class RmsNorm : public Norm {
 public:
  RmsNorm(const Place& place, int64_t width, float epsilon = 1e-5F)
      : Norm(place, width, {.centered = false, .epsilon = epsilon}) {}
};

class LayerNorm : public Norm {
 public:
  LayerNorm(const Place& place, int64_t width, float epsilon = 1e-5F)
      : Norm(place, width, {.centered = true, .epsilon = epsilon}) {}
};

}  // namespace tessera
