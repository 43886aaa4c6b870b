#include "tessera/tests/emulator/counters.h"

#include <mutex>

namespace tessera::emulator {
namespace {

std::mutex counts_mutex;
CallCounts process_counts;
thread_local CallCounts thread_counts;

}  // namespace

void Count(int64_t CallCounts::* counter) {
  const std::lock_guard lock(counts_mutex);
  ++(process_counts.*counter);
  ++(thread_counts.*counter);
}

CallCounts CountCalls() {
  const std::lock_guard lock(counts_mutex);
  CallCounts counts = process_counts;
  counts.waits = thread_counts.waits;
  counts.polls = thread_counts.polls;
  return counts;
}

void ResetCallCounts() {
  const std::lock_guard lock(counts_mutex);
  process_counts = {};
  thread_counts = {};
}

}  // namespace tessera::emulator
