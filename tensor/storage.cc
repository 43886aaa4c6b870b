#include "tessera/tensor/storage.h"

#include <utility>

#include "tessera/tensor/allocator.h"
#include "tessera/tensor/device.h"

namespace tessera {

Storage::Storage(Device& device, int64_t bytes, MemoryTag tag)
    : device_(device.shared_from_this()), bytes_(bytes), tag_(std::move(tag)) {}

void Storage::Allocate() {
  if (!allocated_ && bytes_ > 0) {
    block_ = internal::AllocatorOf(*device_).Allocate(bytes_, tag_);
    for (const auto& observer : device_->observers()) observer->OnAllocate(*this);
  }
  allocated_ = true;
}

void Storage::Release() {
  if (allocated_ && bytes_ > 0) {
    for (const auto& observer : device_->observers()) observer->OnFree(*this);
    internal::AllocatorOf(*device_).Free(std::exchange(block_, {}));
  }
  allocated_ = false;
}

const internal::AllocatorBlock& internal::BlockOf(const Storage& storage) { return storage.block_; }

void internal::SetVersion(Storage& storage, int64_t version) { storage.version_ = version; }

}  // namespace tessera
