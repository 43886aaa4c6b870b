#pragma once

#include <memory>

#include "absl/status/status.h"
#include "tessera/autograd/module.h"
#include "tessera/autograd/parallel/group.h"
#include "tessera/autograd/parallel/plan.h"

namespace tessera::parallel {

// `Apply` of runtime/parallel.h, for any groups.
absl::Status ApplyPlan(Module& model, const Plan& plan,
                       const std::shared_ptr<const Groups>& groups);

}  // namespace tessera::parallel
