#pragma once

#include <vector>

#include "tessera/runtime/optim/optimizer.h"

namespace tessera {

struct SgdOptions {
  double lr = 1e-2;
  double momentum = 0;      // With none, the optimizer has no state.
  double weight_decay = 0;  // Added to the gradient.
  double clip = 0;          // On the global gradient norm; 0 for none.
};

class Sgd : public Optimizer {
 public:
  Sgd(const std::vector<ParameterSet>& sets, const SgdOptions& options);
  Sgd(const std::vector<Parameter>& parameters, const SgdOptions& options)
      : Sgd({ParameterSet{parameters}}, options) {}

 private:
  void Update(const StepUpdate& update) const override;

  float momentum_;
};

}  // namespace tessera
