#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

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

// What a block is for, and who holds it.
struct MemoryTag {
  MemoryCategory category = MemoryCategory::kActivation;
  Name owner = NameScope::Current();

  std::string ToString() const;
};

// A piece of a pool. `segment` and `offset` identify it without reference to an address.
struct Block {
  std::byte* data = nullptr;
  int64_t segment = 0;
  int64_t offset = 0;
  int64_t bytes = 0;
};

struct MemoryStats {
  int64_t live_bytes = 0;
  int64_t peak_bytes = 0;
  int64_t reserved_bytes = 0;  // Taken from the system, whether in use or cached.
  int64_t peak_reserved_bytes = 0;
  std::array<int64_t, kMemoryCategories> live_by_category{};
  std::array<int64_t, kMemoryCategories> peak_by_category{};  // Each category's own high point.

  int64_t live(MemoryCategory category) const {
    return live_by_category[static_cast<int>(category)];
  }
  int64_t peak(MemoryCategory category) const {
    return peak_by_category[static_cast<int>(category)];
  }
};

// For people: "1.50 GiB".
std::string FormatBytes(int64_t bytes);

}  // namespace tessera
