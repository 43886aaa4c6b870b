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
  bool reads = true;  // False if the previous contents are ignored.
  bool is_workspace = false;
};

// Receives every operation dispatched on a device, and its events, waits, allocations and frees, in
// program order and on the training thread. A null stream means the training thread itself.
class Observer {
 public:
  virtual ~Observer() = default;

  // Called before the operation is queued. Throwing cancels it.
  virtual void OnOperation(const Stream* /*stream*/, const char* /*name*/,
                           std::span<const Access> /*accesses*/) {}
  virtual void OnQueued(const Stream& /*stream*/, const char* /*name*/) {}
  virtual void OnRecord(const Stream& /*stream*/, const Event& /*event*/) {}
  virtual void OnWait(const Stream* /*stream*/, const Event& /*event*/, const char* /*reason*/) {}
  // Both are called while the storage is allocated, and must not throw.
  virtual void OnAllocate(const Storage& /*storage*/) {}
  virtual void OnFree(const Storage& /*storage*/) {}
};

// The observers shared by a device and its host.
using Observers = std::vector<std::shared_ptr<Observer>>;

}  // namespace tessera
