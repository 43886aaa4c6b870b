#include "tessera/runtime/optim/adamw.h"

#include <utility>

#include "tessera/tensor/launch.h"

namespace tessera {

AdamW::AdamW(const std::vector<ParameterSet>& sets, const AdamWOptions& options)
    : Optimizer(sets, {options.lr, options.weight_decay, options.clip, /*moments=*/2}),
      constants_{options.beta1, options.beta2, options.eps} {
  TESSERA_CHECK(options.beta1 >= 0 && options.beta1 < 1 && options.beta2 >= 0 && options.beta2 < 1,
                "AdamW's betas must be in [0, 1), not ", options.beta1, " and ", options.beta2);
  TESSERA_CHECK(options.eps > 0, "AdamW's eps must be positive, not ", options.eps);
}

void AdamW::Update(const Tensor& decision, const Tensor& update_numbers,
                   std::vector<kernels::UpdateItem> items) const {
  Launch(kernels::AdamWUpdate{decision, update_numbers, std::move(items), constants_});
}

}  // namespace tessera
