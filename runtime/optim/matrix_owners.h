#pragma once

#include <span>
#include <vector>

namespace tessera::internal {

// By round and then by rank, the index of the matrix that the rank works on, or -1 for none.
using MatrixRounds = std::vector<std::vector<int>>;

// A round ends with its slowest rank, so matrices of like cost share one. Within it, the costliest
// goes to the rank that has had the least work.
MatrixRounds AssignOwners(std::span<const double> costs, int ranks);

}  // namespace tessera::internal
