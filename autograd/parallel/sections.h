#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "tessera/autograd/parallel/plan.h"
#include "tessera/autograd/parameter.h"

namespace tessera::parallel {

// The key and value heads that a tensor-parallel rank computes, of `heads` shared by `query_heads`.
// Each serves the same number of the rank's query heads, so one may appear twice.
std::vector<int64_t> KeyHeadsOf(int64_t heads, int64_t query_heads, int rank, int ranks);

// How `ranks` divide a parameter's `dimension`. With no sections, all of it is one. A refusal's
// message continues "cannot split the module: ".
absl::StatusOr<internal::ParameterSplit> SplitSections(const Shape& shape, int dimension,
                                                       std::span<const Section> sections, int rank,
                                                       int ranks);

}  // namespace tessera::parallel
