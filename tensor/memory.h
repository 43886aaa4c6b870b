#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tessera/tensor/error.h"
#include "tessera/tensor/name_scope.h"

namespace tessera {

enum class MemoryCategory : uint8_t {
  kParameterShard,
  kGatheredParameters,
  kGradientShard,
  kWholeGradient,
  kOptimizerState,
  kActivation,
  kWorkspace,
};
inline constexpr int kMemoryCategories = 7;

const char* NameOf(MemoryCategory category);

// What a block is for, and who owns it.
struct MemoryTag {
  MemoryCategory category = MemoryCategory::kActivation;
  Name owner = NameScope::Current();

  std::string ToString() const;
};

struct MemoryStats {
  int64_t allocations = 0;
  int64_t live_bytes = 0;
  int64_t peak_bytes = 0;
  int64_t reserved_bytes = 0;  // Taken from the system, whether in use or cached.
  int64_t peak_reserved_bytes = 0;
  std::array<int64_t, kMemoryCategories> live_by_category{};
  std::array<int64_t, kMemoryCategories> peak_by_category{};  // Each category's own peak.

  int64_t live(MemoryCategory category) const {
    return live_by_category[static_cast<int>(category)];
  }
  int64_t peak(MemoryCategory category) const {
    return peak_by_category[static_cast<int>(category)];
  }
};

struct LiveBlock {
  int64_t bytes = 0;
  MemoryTag tag;
  int64_t number = 0;
};

// An allocator's live blocks at one moment.
struct MemorySnapshot {
  std::vector<LiveBlock> blocks;

  int64_t bytes() const;
  int64_t bytes(MemoryCategory category) const;
  // Merges blocks with the same tag, and returns the `count` largest, in descending order.
  std::vector<LiveBlock> LargestHolders(size_t count) const;
  // Bytes by category and the largest holders, on several indented lines.
  std::string ToString() const;
};

// An allocation failed. The message lists what was using the memory at the time.
class OutOfMemory : public Error {
 public:
  OutOfMemory(const std::string& message, MemorySnapshot snapshot);

  const MemorySnapshot& snapshot() const { return *snapshot_; }

 private:
  std::shared_ptr<const MemorySnapshot> snapshot_;  // An exception must copy without throwing.
};

// Human-readable, like "1.50 GiB".
std::string FormatBytes(int64_t bytes);

}  // namespace tessera
