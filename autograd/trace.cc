#include "tessera/autograd/trace.h"

#include <atomic>

namespace tessera {

int64_t NextSequenceNumber() {
  static std::atomic<int64_t> sequence_number = 0;
  return sequence_number.fetch_add(1, std::memory_order_relaxed);
}

std::shared_ptr<Trace>& Trace::Current() {
  thread_local std::shared_ptr<Trace> current;
  return current;
}

}  // namespace tessera
