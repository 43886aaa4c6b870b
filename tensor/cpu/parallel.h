#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "tessera/tensor/kernel.h"

namespace tessera::cpu {

// Less work than this, in elements, is not worth waking a thread for.
inline constexpr int64_t kGrainElements = 16 * 1024;

inline int64_t GrainOfRows(int64_t columns) { return CeilDiv(kGrainElements, columns + 1); }

// Cuts [0, count) into one range for each thread, at multiples of `grain`, and calls
// `body(begin, end, thread)` for those that are not empty. The cuts depend on the arguments alone.
void ParallelFor(const KernelContext& context, int64_t count, int64_t grain,
                 absl::FunctionRef<void(int64_t, int64_t, int)> body);

}  // namespace tessera::cpu
