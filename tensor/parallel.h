// For a kernel's `RunOnCpu`.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "tessera/tensor/kernel.h"

namespace tessera::cpu {

// Less work than this, in elements, is not worth waking a thread for.
inline constexpr int64_t kGrainElements = 16 * 1024;

inline int64_t GrainOfRows(int64_t columns) { return CeilDiv(kGrainElements, columns + 1); }

// Splits [0, count) into one range for each thread, at multiples of `grain`, and calls
// `body(begin, end, thread)` for those that are not empty. The split depends only on the arguments.
void ParallelFor(const KernelContext& context, int64_t count, int64_t grain,
                 absl::FunctionRef<void(int64_t, int64_t, int)> body);

// Calls `body(i)` for each i in [0, count), on the kernel's threads.
template <typename Body>
void ForEach(const KernelContext& context, int64_t count, const Body& body) {
  ParallelFor(context, count, kGrainElements / 16, [&](int64_t begin, int64_t end, int /*thread*/) {
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

}  // namespace tessera::cpu
