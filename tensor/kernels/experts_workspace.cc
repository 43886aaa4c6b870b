// Forwards the `WorkspaceBytes` of the experts' kernels to the CPU or CUDA implementation.
#include "tessera/tensor/cpu/grouped_gemm.h"
#include "tessera/tensor/cuda/experts_plan.h"

namespace tessera::kernels {
namespace {

int64_t GroupedBytes(const GroupedProblem& problem, const DeviceTraits& device) {
  return device.kind == DeviceKind::kCpu ? cpu::GroupedWorkspaceBytes(problem)
                                         : cuda::GroupedGemmPlan(problem).bytes();
}

}  // namespace

int64_t SortByExpert::WorkspaceBytes(const DeviceTraits& device) const {
  return device.kind == DeviceKind::kCpu ? 0 : cuda::SortByExpertLayout(*this).bytes();
}

int64_t GroupedGemm::WorkspaceBytes(const DeviceTraits& device) const {
  return GroupedBytes(CallOf(*this).problem, device);
}

int64_t GroupedWeightGradient::WorkspaceBytes(const DeviceTraits& device) const {
  return GroupedBytes(CallOf(*this).problem, device);
}

}  // namespace tessera::kernels
