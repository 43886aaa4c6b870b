#pragma once

#include <cstdlib>
#include <memory>
#include <optional>

#include "tessera/tensor/cuda/cudnn_library.h"
#include "tessera/tensor/status.h"

namespace tessera::cuda {

// One stream's cuDNN handle, which attention and convolution share.
class LazyCudnn {
 public:
  explicit LazyCudnn(cudaStream_t stream) : stream_(stream) {}

  // Loads the library on first use, or says why it cannot.
  absl::Status Open() {
    if (!cudnn_) {
      const char* unwanted = std::getenv("TESSERA_NO_CUDNN");
      cudnn_ = unwanted != nullptr && *unwanted != '\0' ? Refusal("TESSERA_NO_CUDNN is set")
                                                        : Cudnn::Open(stream_);
    }
    return cudnn_->status();
  }

  // Once `Open` has succeeded.
  Cudnn* operator->() const { return (*cudnn_)->get(); }

 private:
  cudaStream_t stream_;
  std::optional<absl::StatusOr<std::unique_ptr<Cudnn>>> cudnn_;
};

}  // namespace tessera::cuda
