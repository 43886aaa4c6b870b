#pragma once

#include <optional>

#include "tessera/autograd/ops/cross_entropy.h"

namespace tessera::ops {

// `LinearCrossEntropy`. With `first_class`, each tensor-parallel rank has some of the weight's
// rows, and these start there. Under a `TokenSplit`, `targets` are those of the whole sequences,
// and the loss is that of this rank's own tokens.
Loss HeadLoss(const Variable& hidden, const Variable& weight, const Tensor& targets,
              const CrossEntropyOptions& options, std::optional<int64_t> first_class);

}  // namespace tessera::ops
