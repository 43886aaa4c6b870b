// The test interface of the emulated GPU. Only programs that link `tessera_emulated` have it.
#pragma once

#include <cstdint>
#include <string_view>

namespace tessera::emulator {

enum class StreamOrder : uint8_t {
  kLazy,   // Work runs once something needs its result, and the newest first.
  kEager,  // Work runs as soon as it can, and the oldest first.
  kMixed,  // Either, by chance.
};

// Of the blocks of a grid, and of the threads of a block.
enum class ThreadOrder : uint8_t { kAscending, kDescending, kMixed };

// One of the many orders in which a GPU may run a program. A correct program cannot tell them
// apart.
struct Schedule {
  StreamOrder streams = StreamOrder::kLazy;
  ThreadOrder threads = ThreadOrder::kMixed;
  uint64_t seed = 0;
  // A stream holds this many unfinished operations. One more blocks the host until there is room.
  int64_t queue_depth = 1024;

  // What TESSERA_EMULATOR_SEED selects.
  static Schedule FromSeed(uint64_t seed) {
    return {.streams = static_cast<StreamOrder>(seed % 3), .seed = seed};
  }
};

// Applies a schedule to the work that any thread submits while this object lives.
class ScopedSchedule {
 public:
  explicit ScopedSchedule(const Schedule& schedule);
  ScopedSchedule(const ScopedSchedule&) = delete;
  ScopedSchedule& operator=(const ScopedSchedule&) = delete;
  ~ScopedSchedule();

 private:
  Schedule previous_;
};

// Injects the faults in a comma-separated list, as TESSERA_EMULATOR_FAULTS does and instead of
// those, into the calls that any thread makes while this object lives.
class ScopedFaults {
 public:
  explicit ScopedFaults(std::string_view names);
  ScopedFaults(const ScopedFaults&) = delete;
  ScopedFaults& operator=(const ScopedFaults&) = delete;
  ~ScopedFaults();

 private:
  uint32_t previous_;
};

struct CallCounts {
  // By the whole process.
  int64_t device_allocations = 0;
  int64_t device_frees = 0;
  int64_t pinned_allocations = 0;
  int64_t placed_pinned_allocations = 0;  // By a thread that preferred a NUMA node.
  int64_t pinned_frees = 0;
  int64_t device_synchronizes = 0;
  int64_t spinning_waits = 0;  // For events without cudaEventBlockingSync.
  int64_t pageable_copies = 0;
  int64_t kernel_launches = 0;
  int64_t gemms = 0;  // cuBLAS and cuBLASLt. A batch counts as 1, and an empty result as 0.
  int64_t cublaslt_gemms = 0;
  // In bf16, with a size or stride not divisible by 8, or an address not divisible by 16.
  int64_t misaligned_gemms = 0;
  int64_t fused_attentions = 0;  // Runs of a cuDNN attention plan.
  int64_t cudnn_convolutions = 0;
  // By the thread that asks, on streams and events.
  int64_t waits = 0;
  int64_t polls = 0;
};

// The calls since the last `ResetCallCounts()`.
CallCounts CountCalls();
void ResetCallCounts();

}  // namespace tessera::emulator
