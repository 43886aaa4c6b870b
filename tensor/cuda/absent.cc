// A stub for the CUDA backend in a build without the toolkit.
#include "tessera/tensor/cuda/backend.h"

namespace tessera::cuda {

absl::StatusOr<std::vector<Gpu>> FindGpus() {
  return absl::UnavailableError("this build has no CUDA support");
}

absl::StatusOr<std::unique_ptr<Backend>> OpenGpu(
    const Gpu& /*gpu*/, int /*host_threads*/, const std::optional<cpu::NumaNode>& /*host_node*/) {
  return FindGpus().status();
}

}  // namespace tessera::cuda
