#include "tessera/runtime/optim/sgd.h"

#include <utility>

#include "tessera/tensor/launch.h"

namespace tessera {

Sgd::Sgd(const std::vector<ParameterSet>& sets, const SgdOptions& options)
    : Optimizer(sets, {options.lr, options.weight_decay, options.clip,
                       /*moments=*/options.momentum > 0 ? 1 : 0}),
      momentum_(static_cast<float>(options.momentum)) {
  TESSERA_CHECK(options.momentum >= 0, "SGD's momentum must not be negative");
}

void Sgd::Update(const Tensor& decision, const Tensor& update_numbers,
                 std::vector<kernels::UpdateItem> items) const {
  Launch(kernels::SgdUpdate{decision, update_numbers, std::move(items), momentum_});
}

}  // namespace tessera
