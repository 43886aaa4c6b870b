#include "tessera/runtime/optim/adamw.h"

#include <utility>

#include "tessera/runtime/optim/update_items.h"
#include "tessera/tensor/launch.h"

namespace tessera {

AdamW::AdamW(const std::vector<ParameterSet>& sets, const AdamWOptions& options)
    : Optimizer(sets, {"adamw", options.lr, options.weight_decay, options.clip, /*moments=*/2,
                       /*writes_copies=*/true}),
      options_(options) {
  TESSERA_CHECK(options.beta1 >= 0 && options.beta1 < 1 && options.beta2 >= 0 && options.beta2 < 1,
                "AdamW's betas must be in [0, 1), not ", options.beta1, " and ", options.beta2);
  TESSERA_CHECK(options.eps > 0, "AdamW's eps must be positive, not ", options.eps);
}

void AdamW::Update(const StepUpdate& update) const {
  Launch(kernels::AdamWUpdate{update.decision,
                              update.update_numbers,
                              ItemsOf(update),
                              {options_.beta1, options_.beta2, options_.eps}});
}

}  // namespace tessera
