// Memory from the OS, in huge pages if available. Sizes are multiples of a huge page.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tessera::cpu {

// Null if out of memory.
std::byte* MapPages(int64_t bytes);
void UnmapPages(std::byte* data, int64_t bytes);

// A virtual address range as large as the host's memory, of which only a prefix is backed by pages.
class Arena {
 public:
  Arena() = default;
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  // False under `ulimit -v`, where the unused addresses would count against the process.
  static bool IsPossible();

  // Returns the start, or null with nothing changed.
  std::byte* Resize(int64_t bytes);

 private:
  std::byte* data_ = nullptr;
  int64_t capacity_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace tessera::cpu
