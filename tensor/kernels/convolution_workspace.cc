#include "tessera/tensor/cpu/convolution.h"

#include "tessera/tensor/cuda/convolution_plan.h"

namespace tessera::kernels {

#define TESSERA_CONVOLUTION_WORKSPACE(Kernel)                                                      \
  int64_t Kernel::WorkspaceBytes(const DeviceTraits& device) const {                               \
    const ConvolutionGraph graph = ConvolutionCallOf(*this).graph;                                 \
    return device.kind == DeviceKind::kCpu ? cpu::ConvolutionWorkspaceBytes(graph, device.threads) \
                                           : cuda::ConvolutionWorkspaceBytes(graph);               \
  }
TESSERA_CONVOLUTION_KERNELS(TESSERA_CONVOLUTION_WORKSPACE)

}  // namespace tessera::kernels
