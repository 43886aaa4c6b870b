#include "tessera/tensor/cuda/kernel.cuh"
#include "tessera/tensor/kernels/general_math.h"

namespace tessera::kernels {

#define TESSERA_DEFINE_ON_CUDA(Kernel)                                                         \
  void Kernel::RunOnCuda(const KernelContext& context) const {                                 \
    RunGeneral(*this,                                                                          \
               [&](int64_t count, const auto& body) { cuda::ForEach(context, count, body); }); \
  }
TESSERA_GENERAL_KERNELS(TESSERA_DEFINE_ON_CUDA)

}  // namespace tessera::kernels
