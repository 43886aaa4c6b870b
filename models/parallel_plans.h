#pragma once

#include "tessera/autograd/parallel/plan.h"
#include "tessera/models/language_model.h"

namespace tessera::parallel {

// The plan for a model from `OpenModel`; empty for any other.
Plan PlanOf(const LanguageModel& model);

}  // namespace tessera::parallel
