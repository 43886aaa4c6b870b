#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "tessera/autograd/offloader.h"
#include "tessera/autograd/saved.h"

namespace tessera {
namespace internal {

// A tensor that forward holds for backward, on the device or offloaded.
class SavedTensor {
 public:
  SavedTensor() = default;
  explicit SavedTensor(const Tensor& tensor)
      : tensor_(tensor),
        version_(tensor.storage()->version()),
        offloaded_(Offloader::Track(tensor)) {}

  explicit operator bool() const { return static_cast<bool>(tensor_); }
  bool Shares(const Tensor& other) const { return tensor_.storage() == other.storage(); }
  bool is_overwritten() const { return tensor_.storage()->version() != version_; }

  // Brings the tensor back first, if it is offloaded.
  const Tensor& Get() const {
    if (offloaded_ != nullptr) offloaded_->Restore();
    return tensor_;
  }

 private:
  Tensor tensor_;
  int64_t version_ = 0;
  std::shared_ptr<OffloadedStorage> offloaded_;
};

}  // namespace internal

// Has one of the three: the tensor, the replay that will supply it, or a function that makes it.
struct Saved::Slot {
  internal::SavedTensor tensor;
  std::shared_ptr<Recomputation> source;
  std::function<Tensor()> recompute;
};

}  // namespace tessera
