// No CUDA type appears here, so the watchdog has this in a build without the toolkit too.
#pragma once

#include <atomic>
#include <cstdint>

namespace tessera::cuda {

// Marks a scope in which a thread may block inside NVIDIA's libraries. The watchdog reads these
// marks without a lock, and ends the job when calls stop returning. Scopes may nest.
class DriverCall {
 public:
  // `action` is a string literal that completes "waited for the GPU to".
  explicit DriverCall(const char* action) {
    latest_action_ = action;
    ++begun_;
  }
  ~DriverCall() { ++returned_; }
  DriverCall(const DriverCall&) = delete;
  DriverCall& operator=(const DriverCall&) = delete;

  // Of all threads together.
  struct State {
    int64_t returned = 0;
    const char* action = nullptr;  // That of the latest call, or null if all have returned.
  };
  static State Current() {
    const int64_t returned = returned_;
    return {returned, begun_ > returned ? latest_action_.load() : nullptr};
  }

 private:
  static inline std::atomic<int64_t> begun_ = 0;
  static inline std::atomic<int64_t> returned_ = 0;
  static inline std::atomic<const char*> latest_action_ = nullptr;
};

}  // namespace tessera::cuda
