#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <tuple>

#include "tessera/tensor/backend.h"
#include "tessera/tensor/storage.h"

namespace tessera {

// A device's caching allocator. It belongs to the compute stream: a freed block is reused at once,
// which is safe because its next user is queued after its previous one.
//
// Its decisions depend only on the order of calls: it never polls a stream, and picks the smallest
// block that fits, breaking ties by segment and offset. Not thread-safe.
//
// If the backend has an arena (an expandable segment), all large blocks are placed in it, so that
// any adjacent free blocks can merge.
class Allocator {
 public:
  // `limit` caps the reserved bytes; 0 means no cap. `drain` waits for the compute stream. It is
  // called only when memory has run out, before cached segments go back to the system.
  Allocator(Backend& backend, int64_t limit, std::function<void()> drain);
  ~Allocator();
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;

  // Throws `OutOfMemory`. `bytes` is positive.
  internal::AllocatorBlock Allocate(int64_t bytes, const MemoryTag& tag);
  void Free(const internal::AllocatorBlock& block);

  void set_limit(int64_t limit) { limit_ = limit; }

  const MemoryStats& stats() const { return stats_; }
  // Resets every peak statistic to its current value.
  void ResetPeaks();
  MemorySnapshot Snapshot() const;

 private:
  struct Span {
    int64_t bytes = 0;
    bool free = true;
    MemoryTag tag{.owner = nullptr};
    int64_t number = 0;
  };
  struct Segment {
    std::byte* data = nullptr;
    int64_t bytes = 0;
    bool small = false;
    std::map<int64_t, Span> spans;  // By offset; they tile the segment.
  };
  using FreeList = std::set<std::tuple<int64_t, int64_t, int64_t>>;  // Bytes, segment, offset.

  FreeList& free_list(bool small) { return small ? small_free_ : large_free_; }
  static constexpr int64_t kArena = 0;  // The arena's segment id.

  FreeList::iterator FindFit(int64_t bytes, bool small);
  bool Grow(int64_t bytes, bool small);
  // The free bytes at the arena's end.
  int64_t ArenaRoom() const;
  bool ResizeArena(int64_t bytes);  // Rounds up.
  bool AddSegment(int64_t bytes, bool small);
  void ReturnIdleMemory();
  bool MayReserve(int64_t bytes) const {
    return limit_ <= 0 || stats_.reserved_bytes + bytes <= limit_;
  }
  void CountReserved(int64_t bytes);
  void Count(MemoryCategory category, int64_t bytes);

  Backend& backend_;
  int64_t limit_;
  std::function<void()> drain_;
  std::map<int64_t, Segment> segments_ = {{kArena, {}}};
  int64_t next_segment_ = kArena + 1;
  FreeList small_free_;
  FreeList large_free_;
  MemoryStats stats_;
};

}  // namespace tessera
