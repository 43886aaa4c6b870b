// The check that a job fits, before it allocates anything.
#pragma once

#include "tessera/collectives/placement.h"
#include "tessera/runtime/plan/plan.h"

namespace tessera {

inline constexpr const char* kWaysToNeedLess =
    "To need less: a smaller --micro-batch or --seq-len, --recompute, --offload, or more ranks. "
    "tessera plan --fit SIZE finds a setting.";

// What a rank takes outside its pool. On the CPU that is the program, its libraries and MPI. On a
// GPU it is the CUDA context, cuBLAS, cuDNN and NCCL's buffers, and the figure is a guess.
constexpr int64_t DefaultReserve(DeviceKind kind) {
  return kind == DeviceKind::kCpu ? 64 * kMiB : 2 * kGiB;
}

// All that a rank needs of its host.
int64_t HostBytes(const Plan& plan, DeviceKind kind, int64_t reserve);

// What this host can give: its available memory, or its control group's limit if that is less.
int64_t HostCapacity();

// The most that a rank's pool may reserve.
struct AllocatorLimit {
  int64_t bytes = 0;  // 0 if there is no limit.
  std::string reason;
};

// `memory_limit`, or on a GPU what it has room for beside the reserve, if that is less.
AllocatorLimit LimitOfAllocator(Device& device, int64_t reserve, int64_t memory_limit);

struct Admission {
  int64_t micro_batch = 0;
  std::optional<Plan> plan;  // This rank's. None if the model cannot be planned.
  std::string warning;
};

// Each rank plans itself, against `limit` and against its share of its host. If `may_split`, the
// micro-batch is lowered as far as is needed. All ranks get the same micro-batch or refusal.
absl::StatusOr<Admission> Admit(World& world, const Placement& placement, const Task& task,
                                const Setting& setting, const AllocatorLimit& limit,
                                int64_t reserve, bool may_split);

}  // namespace tessera
