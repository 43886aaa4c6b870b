#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace tessera {

class Event;
class Storage;
class Stream;

// A range of bytes that an operation touches.
struct Access {
  const Storage* storage = nullptr;
  int64_t offset = 0;
  int64_t bytes = 0;
  bool writes = false;
  bool reads = true;  // False if what was there does not matter.
  bool is_workspace = false;
};

// Sees, in program order and on the training thread, all that passes a device's door. Where a
// stream is null, the training thread itself acts.
class Observer {
 public:
  virtual ~Observer() = default;

  // Called before the operation is queued. Throwing stops it.
  virtual void OnOperation(const Stream* /*stream*/, const char* /*name*/,
                           std::span<const Access> /*accesses*/) {}
  virtual void OnQueued(const Stream& /*stream*/, const char* /*name*/) {}
  virtual void OnRecord(const Stream& /*stream*/, const Event& /*event*/) {}
  virtual void OnWait(const Stream* /*stream*/, const Event& /*event*/, const char* /*reason*/) {}
  // Called while the storage has its block. These two must not throw.
  virtual void OnAllocate(const Storage& /*storage*/) {}
  virtual void OnFree(const Storage& /*storage*/) {}
};

// Those of a device and its host.
using Observers = std::vector<std::shared_ptr<Observer>>;

}  // namespace tessera
