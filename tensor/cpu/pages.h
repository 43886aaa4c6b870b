// Memory from the kernel, in huge pages where it has them. Sizes are multiples of a huge page.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tessera::cpu {

// Null if there is none.
std::byte* MapPages(int64_t bytes);
void UnmapPages(std::byte* data, int64_t bytes);

// A range of addresses as large as the host's memory, of which only the start has memory behind it.
class Arena {
 public:
  Arena() = default;
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  // Not under `ulimit -v`, where the unused addresses would count against the process.
  static bool IsPossible();

  // Returns the start, or null with nothing changed.
  std::byte* Resize(int64_t bytes);

 private:
  std::byte* data_ = nullptr;
  int64_t capacity_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace tessera::cpu
