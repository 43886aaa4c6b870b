// The memory admission check: a dry run that tests whether a job fits before it allocates anything.
#pragma once

#include "tessera/collectives/placement.h"
#include "tessera/runtime/plan/plan.h"

namespace tessera {

inline constexpr const char* kWaysToNeedLess =
    "To need less: a smaller --micro-batch or --seq-len, --recompute, --offload, "
    "--offload-activations, or more ranks; tessera plan --fit SIZE chooses among those. "
    "--context-parallel and --tensor-parallel split a long sample over ranks.";

// The memory that a rank uses outside its caching allocator. On the CPU that is the program, its
// libraries and MPI. On a GPU it is the CUDA context, cuBLAS, cuDNN and NCCL's buffers, and the
// figure is a guess.
constexpr int64_t DefaultReserve(DeviceKind kind) {
  return kind == DeviceKind::kCpu ? 64 * kMiB : 2 * kGiB;
}

// The total host memory that one rank needs.
int64_t HostBytes(const Plan& plan, DeviceKind kind, int64_t reserve);

// The host's available memory, or the cgroup's limit if that is less.
int64_t HostCapacity();

// The most that a rank's allocator may reserve.
struct AllocatorLimit {
  int64_t bytes = 0;  // 0 if there is no limit.
  std::string reason;
};

// `memory_limit`, or on a GPU the memory that is left after `reserve`, if that is less.
AllocatorLimit LimitOfAllocator(Device& device, int64_t reserve, int64_t memory_limit);

struct Admission {
  int64_t micro_batch = 0;
  std::optional<Plan> plan;  // This rank's. None if the model cannot be planned.
  std::string warning;
};

// Each rank dry-runs its own training and checks the result against `limit` and its share of host
// memory. If `may_split`, the micro-batch size is lowered until the job fits. All ranks get the
// same size or the same error.
absl::StatusOr<Admission> Admit(World& world, const Placement& placement, const Task& task,
                                const Setting& setting, const AllocatorLimit& limit,
                                int64_t reserve, bool may_split);

}  // namespace tessera
