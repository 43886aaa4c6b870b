#include "tessera/runtime/optim/matrix_owners.h"

#include <algorithm>
#include <numeric>

namespace tessera::internal {

MatrixRounds AssignOwners(std::span<const double> costs, int ranks) {
  std::vector<int> matrices(costs.size());
  std::iota(matrices.begin(), matrices.end(), 0);
  std::ranges::stable_sort(matrices, std::greater(), [&](int matrix) { return costs[matrix]; });
  std::vector<int> by_load(ranks);
  std::iota(by_load.begin(), by_load.end(), 0);
  std::vector<double> loads(ranks);
  MatrixRounds rounds;
  for (size_t i = 0; i < matrices.size(); ++i) {
    if (i % ranks == 0) {
      rounds.emplace_back(ranks, -1);
      std::ranges::stable_sort(by_load, {}, [&](int rank) { return loads[rank]; });
    }
    const int owner = by_load[i % ranks];
    rounds.back()[owner] = matrices[i];
    loads[owner] += costs[matrices[i]];
  }
  return rounds;
}

}  // namespace tessera::internal
