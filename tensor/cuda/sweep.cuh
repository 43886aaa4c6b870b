// Strided loops over memory. A body gets `At<N>` for full, aligned vectors, and `At<1>` elsewhere.
// Either way, accesses are coalesced.
#pragma once

#include "tessera/tensor/cuda/launch.cuh"
#include "tessera/tensor/cuda/vector.cuh"

namespace tessera::cuda {

// Over the elements of flat arrays.
template <int N>
class Sweep {
 public:
  __host__ __device__ Sweep(int64_t count, bool aligned)
      : vectors_(aligned ? count / N : 0), singles_(count - vectors_ * N) {}

  Grid grid() const { return GridFor(vectors_ + singles_); }

  // Calls `body(at)` for this thread's share.
  template <typename Body>
  __device__ void ForEach(Body body, Team team = Team::OfGrid()) const {
    team.ForEach(vectors_, [&](int64_t i) { body(At<N>{i * N}); });
    team.ForEach(singles_, [&](int64_t i) { body(At<1>{vectors_ * N + i}); });
  }

 private:
  int64_t vectors_;
  int64_t singles_;
};

// Over the rows of matrices. `aligned` says whether the first row, and any stride other than
// `columns`, is aligned.
template <int N>
class RowSweep {
 public:
  RowSweep(int64_t rows, int64_t columns, bool aligned)
      : rows_(rows), columns_(columns), whole_(aligned && columns % N == 0) {}

  Grid grid() const { return GridFor(rows_ * (whole_ ? columns_ / N : columns_)); }
  __device__ int64_t rows() const { return rows_; }
  __device__ int64_t columns() const { return columns_; }

  // Calls `body(row, at)` for this thread's share, with `at` counting from the start of the row.
  template <typename Body>
  __device__ void ForEach(Body body) const {
    if (whole_) {
      InStepsOf<N>(body);
    } else {
      InStepsOf<1>(body);
    }
  }

 private:
  template <int kStep, typename Body>
  __device__ void InStepsOf(Body body) const {
    const int64_t steps = columns_ / kStep;
    Team::OfGrid().ForEach(rows_ * steps,
                           [&](int64_t i) { body(i / steps, At<kStep>{i % steps * kStep}); });
  }

  int64_t rows_;
  int64_t columns_;
  bool whole_;
};

// Launches a kernel whose first parameter is a sweep, on that sweep's grid.
template <typename Walk, typename... Parameters, typename... Arguments>
void LaunchSweep(const KernelContext& context, void (*kernel)(Walk, Parameters...),
                 const std::type_identity_t<Walk>& sweep, const Arguments&... arguments) {
  LaunchKernel(context, kernel, sweep.grid(), sweep, arguments...);
}

}  // namespace tessera::cuda
