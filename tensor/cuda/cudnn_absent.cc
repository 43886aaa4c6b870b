// A stub for cuDNN in a build without it.
#include "tessera/tensor/cuda/cudnn_library.h"

namespace tessera::cuda {

absl::StatusOr<std::unique_ptr<Cudnn>> Cudnn::Open(cudaStream_t /*stream*/) {
  return absl::UnavailableError(
      "this build has no cuDNN; set CUDNN_ROOT and CUDNN_FRONTEND_ROOT for CMake");
}

}  // namespace tessera::cuda
