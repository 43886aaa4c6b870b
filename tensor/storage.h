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
  int64_t number = 0;  // Sequence number of the allocation, from 0.
};

const AllocatorBlock& BlockOf(const Storage& storage);
// A caller that rewrites the same contents may restore the earlier version.
void SetVersion(Storage& storage, int64_t version);

}  // namespace internal

// The memory behind tensors. It keeps its identity while its block is released and allocated again,
// so a view of a weight survives resharding.
//
// Queued work does not keep it alive. Freeing is ordered after work on the device's compute stream
// only, so hold a storage in an `InFlight` while another stream uses it.
class Storage {
 public:
  // Starts released.
  Storage(Device& device, int64_t bytes, MemoryTag tag);
  ~Storage() { Release(); }
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  // Both are idempotent. Newly allocated memory is uninitialized.
  void Allocate();
  void Release();
  bool allocated() const { return allocated_; }

  Device& device() const { return *device_; }
  int64_t bytes() const { return bytes_; }
  const MemoryTag& tag() const { return tag_; }

  // Incremented by each queued write.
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
