#include "tessera/runtime/optim/optimizer.h"

#include <utility>

#include "tessera/runtime/optim/step_coordinator.h"

namespace tessera {

Optimizer::Optimizer(const std::vector<ParameterSet>& sets, Settings settings) : lr_(settings.lr) {
  TESSERA_CHECK(settings.lr >= 0 && settings.weight_decay >= 0 && settings.clip >= 0,
                "the learning rate, the weight decay and the clip must not be negative");
  internal::UpdateRule rule{.name = std::move(settings.name),
                            .weight_decay = settings.weight_decay,
                            .moments = settings.moments,
                            .writes_copies = settings.writes_copies,
                            .update = [this](const StepUpdate& update) { Update(update); }};
  coordinator_ = std::make_unique<internal::StepCoordinator>(sets, std::move(rule), settings.clip);
}

Optimizer::~Optimizer() = default;

StepResult Optimizer::Step() { return coordinator_->Step(lr_); }

void Optimizer::ZeroGrad() { coordinator_->ZeroGrad(); }

std::vector<StateTensor> Optimizer::State() { return coordinator_->State(); }

}  // namespace tessera
