#pragma once

#include <deque>
#include <utility>
#include <vector>

#include "tessera/tensor/in_flight.h"

namespace tessera {

// The gradient buffers that are still being reduced, oldest first.
class PendingReductions {
 public:
  explicit PendingReductions(Stream& compute) : compute_(compute) {}

  void Add(InFlight reduction) { pending_.push_back(std::move(reduction)); }
  // One that uses no temporary buffer, so that backward never waits for it.
  void AddAllReduce(Event event) { all_reduces_.push_back(std::move(event)); }

  // Call before allocating a gradient buffer. Only the newest reduction keeps overlapping with
  // backward, so two buffers are live at a time.
  void MakeRoom() { RetireDownTo(1, "a gradient buffer is reused after its reduction"); }
  void RetireAll() {
    constexpr const char* kReason = "the optimizer reads what the reductions write";
    RetireDownTo(0, kReason);
    for (const Event& event : std::exchange(all_reduces_, {})) compute_.Wait(event, kReason);
  }

 private:
  void RetireDownTo(size_t count, const char* reason) {
    for (; pending_.size() > count; pending_.pop_front()) pending_.front().Retire(compute_, reason);
  }

  Stream& compute_;
  std::deque<InFlight> pending_;
  std::vector<Event> all_reduces_;
};

}  // namespace tessera
