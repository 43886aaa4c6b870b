#pragma once

#include <cstdint>
#include <memory>

#include "tessera/tensor/memory.h"

namespace tessera {

class Device;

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

  // For Tessera's own use. Whoever writes the same contents again may set the version back.
  const PoolBlock& block() const { return block_; }
  void set_version(int64_t version) { version_ = version; }

 private:
  std::shared_ptr<Device> device_;
  int64_t bytes_;
  MemoryTag tag_;
  PoolBlock block_;
  int64_t version_ = 0;
  bool allocated_ = false;
};

}  // namespace tessera
