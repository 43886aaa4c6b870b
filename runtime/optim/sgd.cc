#include "tessera/runtime/optim/sgd.h"

#include <utility>

#include "tessera/runtime/optim/update_items.h"
#include "tessera/tensor/launch.h"

namespace tessera {

Sgd::Sgd(const std::vector<ParameterSet>& sets, const SgdOptions& options)
    : Optimizer(sets, {"sgd", options.lr, options.weight_decay, options.clip,
                       /*moments=*/options.momentum > 0 ? 1 : 0, /*writes_copies=*/true}),
      momentum_(static_cast<float>(options.momentum)) {
  TESSERA_CHECK(options.momentum >= 0, "SGD's momentum must not be negative");
}

void Sgd::Update(const StepUpdate& update) const {
  Launch(kernels::SgdUpdate{update.decision, update.update_numbers, ItemsOf(update), momentum_});
}

}  // namespace tessera
