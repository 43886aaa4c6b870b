// Context, tensor and expert parallelism for a loop of your own. Before `FullyShard`, and after
// LoRA:
//
//   TESSERA_RETURN_IF_ERROR(parallel::Apply(model, mesh, plan));
//
// Ranks with the same `Mesh::data_rank` then pass the model the same batch, and each gets the loss
// of its own tokens.
#pragma once

#include <memory>

#include "tessera/autograd/module.h"
#include "tessera/autograd/parallel/plan.h"
#include "tessera/collectives/mesh.h"

namespace tessera::parallel {

// Splits the model over the mesh's context and tensor dimensions by the plan, and places each
// `moe::Experts` over its expert ranks, which needs no plan. It changes nothing if it fails.
absl::Status Apply(Module& model, const std::shared_ptr<Mesh>& mesh, const Plan& plan = {});

}  // namespace tessera::parallel
