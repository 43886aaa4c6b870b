#include "tessera/tensor/parallel.h"

#include <algorithm>
#include <exception>

namespace tessera::cpu {

void ParallelFor(const KernelContext& context, int64_t count, int64_t grain,
                 absl::FunctionRef<void(int64_t, int64_t, int)> body) {
  const int64_t grains = CeilDiv(count, grain);
  const int parts = static_cast<int>(std::min<int64_t>(context.threads, grains));
  if (parts <= 1) {
    if (count > 0) body(0, count, 0);
    return;
  }
  std::exception_ptr error;
  // Always use the same team size, because OpenMP stops and starts threads whenever it changes.
#pragma omp parallel for schedule(static, 1) num_threads(context.threads)
  for (int part = 0; part < parts; ++part) {
    try {
      body(grains * part / parts * grain, std::min(count, grains * (part + 1) / parts * grain),
           part);
    } catch (...) {
#pragma omp critical
      error = std::current_exception();
    }
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace tessera::cpu
