#pragma once

#include <cstdint>
#include <span>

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
};

// Sees, in program order and on the training thread, all that passes a device's door. Where a
// stream is null, the training thread itself acts.
class Observer {
 public:
  virtual ~Observer() = default;

  // Called before the operation is queued. Throwing stops it.
  virtual void OnOperation(const Stream* stream, const char* name,
                           std::span<const Access> accesses) = 0;
  virtual void OnRecord(const Stream& stream, const Event& event) = 0;
  virtual void OnWait(const Stream* stream, const Event& event, const char* reason) = 0;
  // Called just before the storage gives its block back. Must not throw.
  virtual void OnFree(const Storage& storage) = 0;
};

}  // namespace tessera
