// The two ways to run a grouped GEMM. The call has a result, and a workspace that is laid out by
// `GroupedGemmPlan`.
#pragma once

#include "tessera/tensor/cuda/experts_plan.h"

namespace tessera::cuda {

// The host waits for the offsets, and queues one GEMM for each expert. Supports any call.
void RunGemmPerExpert(const KernelContext& context, const GroupedCall& call);

// The offsets stay on the device. Needs a problem for which `WhyNotBatched` is empty, and operands
// that are aligned to 16 bytes.
void RunBatchedTiles(const KernelContext& context, const GroupedCall& call);

}  // namespace tessera::cuda
