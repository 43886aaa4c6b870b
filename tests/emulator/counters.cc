#include "tessera/tests/emulator/counters.h"

#include <mutex>

#include "tessera/tests/emulator/fault.h"
#include "tessera/tests/emulator/settings.h"

namespace tessera::emulator {
namespace {

std::mutex counts_mutex;
CallCounts process_counts;
thread_local CallCounts thread_counts;
CallCounts lifetime_counts;  // Never reset.

struct CountsAtExit {
  ~CountsAtExit() {
    if (!GetSettings().print_counts) return;
    const std::lock_guard lock(counts_mutex);
    Report(R"(counts {"gemms": )", lifetime_counts.gemms, R"(, "cublaslt_gemms": )",
           lifetime_counts.cublaslt_gemms, R"(, "misaligned_gemms": )",
           lifetime_counts.misaligned_gemms, R"(, "fused_attentions": )",
           lifetime_counts.fused_attentions, "}");
  }
} counts_at_exit;

}  // namespace

void Count(int64_t CallCounts::* counter) {
  const std::lock_guard lock(counts_mutex);
  ++(process_counts.*counter);
  ++(thread_counts.*counter);
  ++(lifetime_counts.*counter);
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
