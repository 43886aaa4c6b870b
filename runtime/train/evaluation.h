#pragma once

#include "tessera/autograd/model.h"
#include "tessera/runtime/train/pass_runner.h"

namespace tessera {

// The model's mean loss over all samples of `data`, in eval mode. All ranks call it, wait for it,
// and get the same bits; for a given `micro_batch`, so does any number of ranks.
absl::StatusOr<double> Evaluate(Mesh& mesh, Model& model, const DataSource& data,
                                int64_t micro_batch);

}  // namespace tessera
