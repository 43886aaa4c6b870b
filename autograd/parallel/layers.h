// The forward of an embedding and of a norm that a plan has split. Linear layers are in
// ops/projection.h, and the output head in ops/cross_entropy.cc.
#pragma once

#include <optional>

#include "tessera/autograd/ops/norm.h"
#include "tessera/autograd/parallel/group.h"
#include "tessera/autograd/parameter.h"

namespace tessera::parallel {

// Begins the `TokenSplit`, and looks up this rank's own tokens of [batch, length] or [length]
// indices.
Variable Embed(std::shared_ptr<const Groups> groups, const Tensor& indices, const Parameter& table,
               std::optional<int64_t> padding);

// Normalizes over the columns of all tensor-parallel ranks.
Variable NormalizeAcrossRanks(const Variable& x, const Parameter& weight, const Parameter& bias,
                              const ops::NormOptions& options);

}  // namespace tessera::parallel
