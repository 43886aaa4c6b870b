#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "tessera/tensor/memory.h"

namespace tessera {

class Device;
class Storage;

namespace internal {

// An allocation of the caching allocator, which `segment` and `offset` identify.
struct AllocatorBlock {
  std::byte* data = nullptr;
  int64_t segment = 0;
  int64_t offset = 0;
  int64_t bytes = 0;
  int64_t number = 0;  // Among the allocator's allocations, from 0.
};

const AllocatorBlock& BlockOf(const Storage& storage);
// Whoever writes the same contents again may set the version back.
void SetVersion(Storage& storage, int64_t version);

}  // namespace internal

// The memory behind tensors. It keeps its identity while its block is released and allocated again,
// so a view of a weight survives resharding.
//
// Queued work does not keep it alive. Freeing is ordered after the work on the device's compute
// stream and no other: keep a storage that another stream uses in an `InFlight`.
class Storage {
 public:
  // Starts released.
  Storage(Device& device, int64_t bytes, MemoryTag tag);
  ~Storage() { Release(); }
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  // Both do nothing in the state that they lead to. Fresh memory holds garbage.
  void Allocate();
  void Release();
  bool allocated() const { return allocated_; }

  Device& device() const { return *device_; }
  int64_t bytes() const { return bytes_; }
  const MemoryTag& tag() const { return tag_; }

  // Goes up with each queued write.
  int64_t version() const { return version_; }

 private:
  friend const internal::AllocatorBlock& internal::BlockOf(const Storage& storage);
  friend void internal::SetVersion(Storage& storage, int64_t version);

  std::shared_ptr<Device> device_;
  int64_t bytes_;
  MemoryTag tag_;
  internal::AllocatorBlock block_;
  int64_t version_ = 0;
  bool allocated_ = false;
};

}  // namespace tessera
