#include "tessera/tensor/kernels/general_math.h"
#include "tessera/tensor/parallel.h"

namespace tessera::kernels {

#define TESSERA_DEFINE_ON_CPU(Kernel)                                                         \
  void Kernel::RunOnCpu(const KernelContext& context) const {                                 \
    RunGeneral(*this,                                                                         \
               [&](int64_t count, const auto& body) { cpu::ForEach(context, count, body); }); \
  }
TESSERA_GENERAL_KERNELS(TESSERA_DEFINE_ON_CPU)

}  // namespace tessera::kernels
