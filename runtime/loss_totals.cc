#include "tessera/runtime/loss_totals.h"

#include "tessera/autograd/ops/elementwise.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/kernels/reduce.h"
#include "tessera/tensor/launch.h"

namespace tessera {

LossTotals::LossTotals(Device& device)
    : tensor_(Tensor::Full(device, {kernels::StepTotals::kWords}, kInt64, 0,
                           {.category = MemoryCategory::kWorkspace})) {}

void LossTotals::Add(const Tensor& sum, const Tensor& weight) const {
  const auto add = [this](const Tensor& value, int offset) {
    Launch(kernels::AddExactly{value, tensor_.Narrow(offset, kernels::ExactSum::kWords)});
  };
  add(ops::Cast(sum, kFloat32).tensor(), kernels::StepTotals::kLoss);
  add(weight ? weight : Tensor::Full(tensor_.device(), {}, kFloat32, 1),
      kernels::StepTotals::kWeight);
}

void LossTotals::Clear() const { Launch(kernels::Fill{.out = tensor_}); }

}  // namespace tessera
