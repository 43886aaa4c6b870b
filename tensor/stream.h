#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tessera/tensor/observer.h"

namespace tessera {

class Device;
class Event;
class Marker;
class Queue;

namespace internal {
class Dispatcher;
// The race checker's vector clock: how much of each stream's work happens before the event.
std::vector<int64_t>& ClockOf(const Event& event);
}  // namespace internal

enum class StreamRole : uint8_t {
  kCompute,
  kCommunication,  // High priority on a GPU; single-threaded on the CPU.
};

// A timestamp in a stream. Calling it blocks until the stream reaches that point, and returns the
// time at which it did, on the clock of `Now()`.
using Stamp = std::function<double()>;

// Seconds on the host's steady clock.
double Now();

// A point in a stream. A default-constructed event is already complete. Events may outlive their
// stream.
class Event {
 public:
  Event() = default;
  explicit operator bool() const { return state_ != nullptr; }

  // Blocks the training thread until the event completes, and throws the stream's first error.
  // Costs nothing once the thread has waited for this or a later event of the same stream.
  void Synchronize(const char* reason) const;

  // A non-blocking query for watchdogs, on any thread. It does not synchronize, so no result may
  // depend on it.
  bool Done() const;

 private:
  friend class Stream;
  friend std::vector<int64_t>& internal::ClockOf(const Event& event);

  struct Timeline {
    std::weak_ptr<Observers> observers;
    int64_t recorded = 0;
    int64_t synchronized = 0;
  };
  struct State {
    std::shared_ptr<const Marker> marker;
    std::shared_ptr<Timeline> timeline;
    int64_t position = 0;
    std::vector<int64_t> clock;
  };

  std::shared_ptr<State> state_;
};

// An ordered queue of work on a device; `Launch` puts work into it. Only the training thread may
// use it, and it must not outlive its device. The destructor waits for what is queued.
class Stream {
 public:
  Stream(Device& device, std::string name, StreamRole role);
  ~Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  Device& device() const { return device_; }
  const std::string& name() const { return name_; }

  Event Record();
  // Makes later work wait until `event` completes. `reason`, a string literal, says what would go
  // wrong without the wait.
  void Wait(const Event& event, const char* reason);
  void Synchronize(const char* reason) { Record().Synchronize(reason); }
  Stamp TakeStamp() const;
  // For destructors: waits for what is queued and ignores its errors.
  void Drain(const char* reason) noexcept;

 private:
  friend class internal::Dispatcher;

  Device& device_;
  std::string name_;
  std::unique_ptr<Queue> queue_;
  std::shared_ptr<Event::Timeline> timeline_;
};

}  // namespace tessera
