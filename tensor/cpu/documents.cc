#include "tessera/tensor/kernels/documents.h"

namespace tessera::kernels {

void DocumentStarts::RunOnCpu(const KernelContext& /*context*/) const {
  const auto* from = ids.data<int32_t>();
  auto* to = starts.data<int32_t>();
  for (int64_t i = 0; i < ids.elements(); ++i) {
    const auto position = static_cast<int32_t>(i % ids.columns());
    to[i] = position > 0 && from[i] == from[i - 1] ? to[i - 1] : position;
  }
}

}  // namespace tessera::kernels
