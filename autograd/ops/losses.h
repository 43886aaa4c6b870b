// Each gives a sum and its weight, so that the mean is right however the samples are spread over
// the ranks.
#pragma once

#include "tessera/autograd/loss.h"

namespace tessera::ops {

// The weight is the number of elements.
Loss MseLoss(const Variable& prediction, const Variable& target);

// Of logits [..., classes] and integer targets [...]. A negative target does not count. For a large
// vocabulary, `LinearCrossEntropy` needs far less memory.
Loss CrossEntropy(const Variable& logits, const Tensor& targets);

}  // namespace tessera::ops
