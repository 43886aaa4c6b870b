#pragma once

#include <deque>
#include <utility>

#include "tessera/tensor/in_flight.h"

namespace tessera {

// The gradient buffers that the communication stream is still reducing, oldest first.
class PendingReductions {
 public:
  explicit PendingReductions(Stream& compute) : compute_(compute) {}

  void Add(InFlight reduction) { pending_.push_back(std::move(reduction)); }

  // Call before allocating a gradient buffer. Only the newest reduction keeps overlapping with
  // backward, so two buffers are live at a time.
  void MakeRoom() { RetireDownTo(1, "a gradient buffer is reused after its reduction"); }
  void RetireAll() { RetireDownTo(0, "the optimizer reads what the reductions write"); }

 private:
  void RetireDownTo(size_t count, const char* reason) {
    for (; pending_.size() > count; pending_.pop_front()) pending_.front().Retire(compute_, reason);
  }

  Stream& compute_;
  std::deque<InFlight> pending_;
};

}  // namespace tessera
