// The scratch memory of the CUDA kernels. Plain C++, so that a build without the toolkit knows it.
#pragma once

#include <cstdint>

namespace tessera::cuda {

template <typename Kernel>
int64_t WorkspaceBytes(const Kernel& /*kernel*/) {
  return 0;
}

}  // namespace tessera::cuda
