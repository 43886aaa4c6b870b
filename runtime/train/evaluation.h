#pragma once

#include <map>
#include <optional>
#include <string>

#include "tessera/autograd/model.h"
#include "tessera/runtime/train/micro_batch_runner.h"

namespace tessera {

// The means of "loss" and of the model's own metrics.
using Evaluation = std::map<std::string, double>;

// Runs all samples of `data` through the model in eval mode. All ranks call it, wait for it, and
// get the same bits; for a given `micro_batch`, so does any number of ranks. Random ops draw the
// same values in every evaluation. Once `gives_up` is true on any rank, all return no
// evaluation. All ranks call that together, between forwards.
absl::StatusOr<std::optional<Evaluation>> Evaluate(Mesh& mesh, Model& model, const DataSource& data,
                                                   int64_t micro_batch, uint64_t seed,
                                                   const std::function<bool()>& gives_up);

}  // namespace tessera
