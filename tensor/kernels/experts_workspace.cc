// Forwards the `WorkspaceBytes` of the experts' kernels to the CPU or CUDA implementation.
#include "tessera/tensor/cpu/grouped_gemm.h"
#include "tessera/tensor/cuda/experts_plan.h"

namespace tessera::kernels {

int64_t SortByExpert::WorkspaceBytes(const DeviceTraits& device) const {
  return device.kind == DeviceKind::kCpu ? 0 : cuda::SortByExpertLayout(*this).bytes();
}

int64_t GroupedGemm::WorkspaceBytes(const DeviceTraits& device) const {
  return device.kind == DeviceKind::kCpu ? cpu::GroupedWorkspaceBytes(*this)
                                         : cuda::GroupedGemmPlan(cuda::ProblemOf(*this)).bytes();
}

int64_t GroupedWeightGradient::WorkspaceBytes(const DeviceTraits& device) const {
  return device.kind == DeviceKind::kCpu ? cpu::GroupedWorkspaceBytes(*this)
                                         : cuda::GroupedGemmPlan(cuda::ProblemOf(*this)).bytes();
}

}  // namespace tessera::kernels
